// Package demo is the classifier and the picture that `ebb run` uses when it is given none.
package demo

import (
	"embed"

	"github.com/ebb/ebb/internal/tools/figures"
)

//go:generate go run ./train figures.onnx

// File is the model's name in Files.
const File = "figures.onnx"

// Files has the model, which takes colour pictures, with elements from 0 to 1.
//
//go:embed figures.onnx
var Files embed.FS

// Classes names the model's results.
var Classes = figures.Names

// Description says what the model is.
const Description = "a residual network that ebb trained to tell six figures apart, on a picture of a ring"

// Picture returns the planes of a ring that the model has not seen.
func Picture(side int) []uint8 {
	planes, set := make([]uint8, 3*side*side), figures.Set{Side: side, Seed: 2}
	for example := 0; ; example++ {
		if Classes[set.Draw(example, planes)] == "ring" {
			return planes
		}
	}
}
