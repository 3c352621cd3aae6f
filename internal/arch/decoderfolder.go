package arch

import (
	"strings"

	"github.com/ebb/ebb/internal/format/safetensors"
	"github.com/ebb/ebb/internal/ir/quant"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// A quantization has the types that matrices are rounded to as they are read.
type quantization struct{ layers, head quant.Type }

// The head keeps 8 bits, since its errors go straight into the logits.
var quantizations = map[string]*quantization{"q8": {quant.Q8_0, quant.Q8_0}, "q4": {quant.Q4_0, quant.Q8_0}}

// folderWeights is the weightSource of safetensors.
type folderWeights struct {
	weights  *safetensors.Weights
	config   *DecoderConfig
	quantize *quantization // or nil
}

// storedName returns the name that the files have for a tensor. A model that was saved without its head lacks the
// prefix, and one that also takes pictures has had two ways to mark its text part.
func (s *folderWeights) storedName(name string) string {
	prefix := s.config.family.names.prefix
	bare := strings.TrimPrefix(name, prefix)
	for _, stored := range []string{name, bare, "language_model." + name, prefix + "language_model." + bare} {
		if s.weights.Has(stored) {
			return stored
		}
	}
	return name
}

func (s *folderWeights) find(name string, shape ...int) (*weight.Weight, error) {
	return s.weights.Float(s.storedName(name), shape)
}

func (s *folderWeights) vector(name string, length int) (*weight.Weight, error) {
	w, err := s.find(name, length)
	if err != nil {
		return nil, err
	}
	return w.Cast(tensor.Float32), nil
}

func (s *folderWeights) hasWeight(p part) bool {
	return s.weights.Has(s.storedName(p.module + ".weight"))
}

func (*folderWeights) hasBias(_ part, configured bool) bool { return configured }

func (s *folderWeights) bias(p part, length int, _ bool) (*weight.Weight, error) {
	return s.vector(p.module+".bias", length)
}

func (s *folderWeights) gain(p part, length int) (*weight.Weight, error) {
	w, err := s.vector(p.module+".weight", length)
	if err == nil && s.config.family.gainsLessOne {
		w = weight.Zip(length, func(x []float64) float64 { return x[0] + 1 }, w)
	}
	return w, err
}

// table never quantizes, because a table's rows are read from the file and take no memory.
func (s *folderWeights) table(p part, rows int) (*quant.Matrix, error) {
	w, err := s.find(p.module+".weight", rows, s.config.Hidden)
	if err != nil {
		return nil, err
	}
	return quant.FromFloats(w), nil
}

func (s *folderWeights) head(p part) (*quant.Matrix, error) {
	m, err := s.table(p, s.config.Vocabulary)
	if err == nil && s.quantize != nil {
		m = m.Quantize(s.quantize.head)
	}
	return m, err
}

func (s *folderWeights) linear(p part, in, out int, _ bool) (*quant.Matrix, *weight.Weight, error) {
	shape, asMatrix := []int{out, in}, quant.FromFloats
	if s.config.family.transposed {
		shape, asMatrix = []int{in, out}, quant.FromColumns
	}
	w, err := s.find(p.module+".weight", shape...)
	switch {
	case err != nil:
		return nil, nil, err
	case s.quantize != nil:
		return asMatrix(w).Quantize(s.quantize.layers), nil, nil
	case s.config.family.transposed: // it would be slow to read by columns
		return nil, w, nil
	}
	return asMatrix(w), nil, nil
}
