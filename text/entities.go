package text

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"

	"github.com/ebb/ebb/tokenizer"
)

// Entity is a run of tokens that have the same label.
type Entity struct {
	// Label has no "B-" or "I-" before it.
	Label string
	// Text is the bytes text[Start:End].
	Text       string
	Start, End int
	// Score is the mean probability of its tokens' labels.
	Score float32
}

// Tagging is the entities of a text, in the order in which they occur.
type Tagging struct {
	Entities []Entity
	Usage
}

// Entities labels each token of each text, and groups neighbours into entities, as transformers' pipeline does with
// its "simple" strategy: a label that starts with "B-" begins an entity, and the label "O" is left out.
// Where [WithWindows] finds entities that overlap, the longest is kept.
func (m *Model) Entities(ctx context.Context, texts []string, options ...Option) ([]Tagging, error) {
	return collect(m.EntitiesSeq(ctx, slices.Values(texts), options...))
}

// EntitiesSeq is like [Model.Entities], and streams as [Model.EmbedSeq] does.
func (m *Model) EntitiesSeq(ctx context.Context, texts iter.Seq[string], list ...Option) iter.Seq2[Tagging, error] {
	encode := func(o *options, text string) (*document, error) {
		d, err := m.encode(o, text)
		if err == nil {
			d.text = text
		}
		return d, err
	}
	return job[string, Tagging]{"find entities", []Kind{Tagger}, encode, m.taggingOf}.stream(ctx, m, texts, list)
}

func (m *Model) taggingOf(_ *options, d *document, _ int) Tagging {
	var entities []Entity
	for i, p := range d.parts {
		entities = append(entities, groupTokens(d.encodings[i], p.result, m.encoder.Config.Labels)...)
	}
	if len(d.parts) > 1 {
		entities = dropOverlaps(entities)
	}
	for i, e := range entities {
		entities[i].Text = d.text[e.Start:max(e.Start, e.End)]
	}
	return Tagging{entities, d.Usage}
}

// groupTokens returns the entities of one window, given each token's logits for the labels.
func groupTokens(e *tokenizer.Encoding, logits []float32, labels []string) (entities []Entity) {
	count := 0 // of the last entity's tokens
	for i, offsets := range e.Offsets {
		if e.Special[i] {
			continue
		}
		probabilities := softmax(logits[i*len(labels):][:len(labels)])
		best := max(slices.Index(probabilities, slices.Max(probabilities)), 0)
		label, begins := strings.CutPrefix(labels[best], "B-")
		if !begins {
			label = strings.TrimPrefix(label, "I-")
		}
		if begins || len(entities) == 0 || entities[len(entities)-1].Label != label {
			entities, count = append(entities, Entity{Label: label, Start: int(offsets.Start)}), 0
		}
		count++
		last := &entities[len(entities)-1]
		last.End = int(offsets.End)
		last.Score += (probabilities[best] - last.Score) / float32(count)
	}
	return slices.DeleteFunc(entities, func(e Entity) bool { return e.Label == "O" })
}

// dropOverlaps keeps the longest of the entities that overlap, or of equally long ones the most probable.
func dropOverlaps(entities []Entity) (kept []Entity) {
	slices.SortStableFunc(entities, func(a, b Entity) int { return cmp.Compare(a.Start, b.Start) })
	for _, e := range entities {
		if len(kept) == 0 || e.Start >= kept[len(kept)-1].End {
			kept = append(kept, e)
		} else if last := &kept[len(kept)-1]; cmp.Or(cmp.Compare(e.End-e.Start, last.End-last.Start), cmp.Compare(e.Score, last.Score)) > 0 {
			*last = e
		}
	}
	return kept
}
