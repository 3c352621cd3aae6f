package traindata

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"slices"

	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/format/feed"
	"github.com/ebb/ebb/internal/format/onnx"
)

// The keys in a model's metadata. docs/data.md describes their values.
const classesKey, scoresKey, inputKey = "ebb.classes", "ebb.scores", "ebb.input"

// The kinds of output that binary cross-entropy trains. Each score is a yes or a no of its own, or one score tells two classes apart.
const (
	IndependentLogits        = "independent logits"
	IndependentProbabilities = "independent probabilities"
)

// Saved is what a trained model says about its input and its output.
type Saved struct {
	// Classes names the outputs. A model may have more outputs than names.
	Classes []string
	// Scores is IndependentLogits, IndependentProbabilities, or "" for classes that exclude each other.
	Scores string
	Input
}

// Input says how examples became the model's input.
type Input struct {
	Features []data.Feature `json:"features,omitempty"`
	Scaling  *Scaling       `json:"scaling,omitempty"`
	Pictures *Pictures      `json:"pictures,omitempty"`
}

// Pictures has the picture flags that a model was trained with.
type Pictures struct {
	Width     int       `json:"width,omitempty"`
	Height    int       `json:"height,omitempty"`
	Crop      bool      `json:"crop,omitempty"`
	Mean      []float32 `json:"mean,omitempty"`
	Deviation []float32 `json:"deviation,omitempty"`
}

// Under returns the given options, with the saved ones in place of those that are not set. The receiver may be nil.
func (p *Pictures) Under(given feed.PictureOptions) feed.PictureOptions {
	if p == nil {
		return given
	}
	given.Size, given.Crop = cmp.Or(given.Size, image.Pt(p.Width, p.Height)), given.Crop || p.Crop
	if given.Mean == nil {
		given.Mean = p.Mean
	}
	if given.Deviation == nil {
		given.Deviation = p.Deviation
	}
	return given
}

// properties returns the metadata to save. A key that does not apply is empty, which removes what an earlier run saved.
func (s Saved) properties() map[string]string {
	properties := map[string]string{classesKey: "", scoresKey: s.Scores, inputKey: ""}
	text := func(value any) string {
		encoded, _ := json.Marshal(value) // it has only strings and finite numbers
		return string(encoded)
	}
	if s.Classes != nil {
		properties[classesKey] = text(s.Classes)
	}
	if s.Features != nil || s.Scaling != nil || s.Pictures != nil {
		properties[inputKey] = text(s.Input)
	}
	return properties
}

// LoadFile reads what training has saved in a model's file.
func LoadFile(model string) (Saved, error) {
	properties, err := onnx.ReadProperties(model, classesKey, scoresKey, inputKey)
	if err != nil {
		return Saved{}, nil // training wrote no such file, and a model runs without its metadata
	}
	return Load(properties)
}

// Load reads what training has saved in a model's metadata, which may be nothing.
func Load(properties map[string]string) (s Saved, err error) {
	s.Scores = properties[scoresKey]
	for key, to := range map[string]any{classesKey: &s.Classes, inputKey: &s.Input} {
		if err := json.Unmarshal([]byte(cmp.Or(properties[key], "null")), to); err != nil {
			return Saved{}, fmt.Errorf("the model's metadata %q is damaged: %w", key, err)
		}
	}
	if err := s.check(); err != nil {
		return Saved{}, fmt.Errorf("the model's metadata %q is damaged: %w", inputKey, err)
	}
	return s, nil
}

func (in Input) check() error {
	const maxSide = 1 << 16
	if s := in.Scaling; s != nil {
		complete := func(list []float32) bool { return list == nil || len(list) == s.Features() }
		if s.Features() == 0 || !complete(s.Fill) || !complete(s.Mean) || len(s.Deviation) != len(s.Mean) || slices.Contains(s.Deviation, 0) {
			return errors.New("its scaling needs a mean and a deviation for each feature")
		}
	}
	if p := in.Pictures; p != nil && (min(p.Width, p.Height) < 0 || max(p.Width, p.Height) > maxSide || slices.Contains(p.Deviation, 0)) {
		return errors.New("its pictures have an impossible size or deviation")
	}
	if slices.ContainsFunc(in.Features, func(f data.Feature) bool { return f.Width() == 0 }) {
		return errors.New("a one-hot feature has no categories")
	}
	return nil
}
