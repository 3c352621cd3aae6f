// Package figures is the data set that the built-in model is trained on: noisy pictures of simple figures.
package figures

import (
	"github.com/ebb/ebb"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/format/demo"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Set is a data set of square colour pictures, each Side pixels wide. A picture depends only on its index and the seed.
type Set struct {
	Examples, Side int
	Seed           uint64
}

// Info implements data.Dataset.
func (s Set) Info() data.Info {
	return data.Info{Examples: s.Examples, Classes: demo.Classes, Columns: []data.Column{
		{Name: "x", Type: ebb.Uint8, Shape: []int{3, s.Side, s.Side}, Pixels: true}, {Name: "label", Type: ebb.Int64},
	}}
}

// Read implements data.Dataset.
func (s Set) Read(example int, columns [][]byte) error {
	tensor.As[int64](columns[1])[0] = int64(demo.Draw(columns[0], s.Side, s.Seed, example))
	return nil
}

// Close implements data.Dataset.
func (Set) Close() error { return nil }
