package arch

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ebb/ebb/internal/format/gguf"
	"github.com/ebb/ebb/internal/ir/quant"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// DecoderFromGGUF returns the language model in a GGUF file. Unless it fails, closing the decoder closes the file.
func DecoderFromGGUF(file *gguf.File) (*Decoder, error) {
	source := &ggufWeights{unused: maps.Clone(file.Tensors), tensors: file.Tensors}
	if err := source.readConfig(file.Metadata); err != nil {
		return nil, err
	}
	d := &Decoder{Config: source.config, Files: file.Files}
	if err := d.findWeights(source); err != nil {
		return nil, err
	}
	// A tensor without a use belongs to a variant of the family, which would give other results.
	if len(source.unused) > 0 {
		return nil, fmt.Errorf("its tensor %q has no use in %s as ebb implements it", slices.Min(slices.Collect(maps.Keys(source.unused))), d.Config.Family)
	}
	return d, nil
}

// ggufWeights is the weightSource of a GGUF file.
type ggufWeights struct {
	tensors, unused map[string]gguf.Tensor
	config          *DecoderConfig
}

func (s *ggufWeights) readRopeDivisors() error {
	const name = "rope_freqs.weight"
	c := s.config
	if _, found := s.tensors[name]; !found || c.rope == nil || c.HeadSize > maxHeadSize {
		return nil
	}
	w, err := s.vector(name, c.HeadSize/2)
	if err != nil {
		return err
	}
	c.rope.divisors = make([]float32, c.HeadSize/2)
	return w.Read(tensor.Raw(c.rope.divisors), 0)
}

// matrix returns a tensor of one or two axes. A vector becomes one row.
func (s *ggufWeights) matrix(name string, shape ...int) (*quant.Matrix, error) {
	t, found := s.tensors[name]
	if !found {
		return nil, fmt.Errorf("the weight %q is missing", name)
	}
	delete(s.unused, name)
	if !t.Shape.Equal(shape) {
		return nil, fmt.Errorf("the weight %q has shape %v, where the metadata implies %v", name, t.Shape, tensor.Shape(shape))
	}
	stored, err := quant.Lookup(uint32(t.Type))
	if err != nil {
		return nil, fmt.Errorf("the weight %q: %w", name, err)
	}
	last := len(shape) - 1
	return quant.NewMatrix(name, stored, t.Shape[:last].Len(), shape[last], t.Source())
}

func (s *ggufWeights) vector(name string, length int) (*weight.Weight, error) {
	m, err := s.matrix(name, length)
	if err != nil {
		return nil, err
	}
	return m.Floats().Reshape(tensor.Shape{length}), nil
}

func (s *ggufWeights) hasWeight(p part) bool { return s.tensors[p.gguf+".weight"].File != nil }

func (s *ggufWeights) hasBias(p part, _ bool) bool { return s.tensors[p.gguf+".bias"].File != nil }

func (s *ggufWeights) bias(p part, length int, rotated bool) (*weight.Weight, error) {
	w, err := s.vector(p.gguf+".bias", length)
	if err != nil {
		return nil, err
	}
	column := quant.FromFloats(w.Reshape(tensor.Shape{length, 1}))
	return s.inHalves(column, rotated).Floats().Reshape(w.Shape), nil
}

func (s *ggufWeights) gain(p part, length int) (*weight.Weight, error) {
	return s.vector(p.gguf+".weight", length)
}

func (s *ggufWeights) table(p part, rows int) (*quant.Matrix, error) {
	return s.matrix(p.gguf+".weight", rows, s.config.Hidden)
}

func (s *ggufWeights) head(p part) (*quant.Matrix, error) { return s.table(p, s.config.Vocabulary) }

func (s *ggufWeights) linear(p part, in, out int, rotated bool) (*quant.Matrix, *weight.Weight, error) {
	m, err := s.matrix(p.gguf+".weight", out, in)
	if err != nil {
		return nil, nil, err
	}
	return s.inHalves(m, rotated), nil, nil
}

// inHalves puts the rows of the queries or keys back into transformers' order, where the two halves of a head rotate
// together. One graph then serves both formats, and so does one adapter.
func (s *ggufWeights) inHalves(m *quant.Matrix, rotated bool) *quant.Matrix {
	if !rotated || !s.config.family.pairsInGGUF {
		return m
	}
	size := s.config.HeadSize
	return m.Reorder(func(row int) int {
		i := row % size
		return row - i + i%(size/2)*2 + i/(size/2)
	})
}
