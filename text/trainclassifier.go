package text

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/arch"
	"github.com/ebb/ebb/internal/format/safetensors"
	"github.com/ebb/ebb/internal/sys/atomicfile"
	"github.com/ebb/ebb/tokenizer"
)

// Classes says what an encoder should learn to tell apart.
type Classes struct {
	Tuning
	// Names has at least two different names.
	Names []string
	// Frozen, unless it is nil, says by its name in the saved model whether a weight stays as it is.
	// Those that the model lacks are always trained.
	Frozen func(name string) bool
	// NewHead replaces the model's output layer even if that is for these classes.
	NewHead bool
}

// LoadClassifier opens an encoder as [Load] does, and gives it the head that transformers has for classifying texts.
// The model keeps its output layer if its labels have the classes' names, in any order, or if there are equally many
// and one side only numbers them.
func LoadClassifier(ctx context.Context, rt *ebb.Runtime, name string, classes Classes, options ...LoadOption) (*Trainable, error) {
	if distinct := len(slices.Compact(slices.Sorted(slices.Values(classes.Names)))); distinct < max(len(classes.Names), 2) {
		return nil, fmt.Errorf("%w: a classifier needs two or more different classes, and not %q", ErrInput, classes.Names)
	}
	path, err := fetch(ctx, name, newLoadOptions(options), arch.FetchEncoder)
	if err != nil {
		return nil, err
	}
	sentence, err := arch.ReadSentence(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	settings := arch.ClassifierSettings{Classes: slices.Clone(classes.Names), Frozen: classes.Frozen, NewHead: classes.NewHead, Seed: classes.Seed}
	if classes.Dropout != nil {
		settings.Dropout = *classes.Dropout
	}
	c, err := arch.OpenClassifier(sentence.Folder, settings)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	t := &Trainable{name: name, kind: &classifierKind{c, sentence.Folder}, graph: c.Trainable, truncate: classes.Truncate, newWeights: c.New}
	t.maxTokens, err = tokenizerLimit(sentence.Folder)
	if positions := c.Encoder.MaxTokens; err == nil {
		t.maxTokens, err = classes.limit(min(cmp.Or(t.maxTokens, positions), positions), positions)
	}
	if err == nil && len(c.Parameters) == 0 {
		err = errors.New("all of its weights are frozen")
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", name, err), c.Close())
	}
	c.LimitTexts(t.maxTokens)
	return t.start(ctx, rt, sentence.Folder)
}

type classifierKind struct {
	*arch.Classifier
	folder string
}

func (c *classifierKind) encode(t *tokenizer.Tokenizer, e Example, limit int) (_ Encoded, err error) {
	var encoding *tokenizer.Encoding
	settings := tokenizer.Options{MaxLength: limit, IDsOnly: true, BoundMemory: true}
	switch {
	case e.Chat != nil:
		err = errors.New("a classifier learns from texts, and not from conversations")
	case e.Second != nil:
		encoding, err = t.EncodePair(e.Text, *e.Second, settings)
	default:
		encoding, err = t.Encode(e.Text, settings)
	}
	if err != nil {
		return Encoded{}, err
	}
	return Encoded{Tokens: encoding.IDs, Types: encoding.TypeIDs, Class: e.Class, Truncated: encoding.Truncated}, c.Encoder.Check(encoding.IDs, encoding.TypeIDs)
}

func (c *classifierKind) pack(examples []Encoded, rows int) (inputs []vector, terms int, err error) {
	texts, labels := make([]arch.Text, len(examples)), make([]int64, len(examples))
	for i, e := range examples {
		if e.Class < 0 || e.Class >= c.Encoder.Width {
			return nil, 0, fmt.Errorf("example %d has the class %d, and there are %d", i, e.Class, c.Encoder.Width)
		}
		if e.Types != nil && len(e.Types) != len(e.Tokens) {
			return nil, 0, fmt.Errorf("example %d has %d types for %d tokens", i, len(e.Types), len(e.Tokens))
		}
		texts[i], labels[i] = arch.Text{IDs: e.Tokens, Types: e.Types}, int64(e.Class)
	}
	for _, elements := range c.Pack(texts, rows) {
		inputs = append(inputs, vectorOf(elements))
	}
	return append(inputs, vectorOf(labels)), len(examples), nil
}

func (c *classifierKind) files(parameters map[string]safetensors.Output) ([]atomicfile.Entry, error) {
	var outputs []safetensors.Output
	for _, w := range c.Weights {
		output, trained := parameters[w.Name]
		if !trained {
			output = safetensors.OutputOf(w.Name, w.Cast(ebb.Float32))
		}
		outputs = append(outputs, output)
	}
	config, err := c.EncodeConfig()
	own := []atomicfile.Entry{textEntry(arch.ConfigFile, config), weightsEntry(safetensors.SingleFile, outputs)}
	return append(own, copiesOf(c.folder, companionFiles...)...), err
}

func (c *classifierKind) checkFolder(folder string) error { return checkModelFolder(folder, c.folder) }
