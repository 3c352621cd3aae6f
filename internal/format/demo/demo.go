// Package demo holds the ONNX classifier and the picture that `ebb run` and the examples use
// when they are given no model.
package demo

import "embed"

//go:generate go run ../../tools/traindemo figures.onnx

// File is the model's name in Files.
const File = "figures.onnx"

// Files holds the model, which takes colour pictures with elements from 0 to 1.
//
//go:embed figures.onnx
var Files embed.FS

// Description says what the model is.
const Description = "a residual network that ebb trained to tell six figures apart, on a picture of a ring"

// Picture returns the red, green and blue planes of a ring that the model has not seen.
func Picture(side int) []uint8 {
	const seed = 2 // the model was trained with another seed
	planes := make([]uint8, 3*side*side)
	for example := 0; ; example++ {
		if Classes[Draw(planes, side, seed, example)] == "ring" {
			return planes
		}
	}
}
