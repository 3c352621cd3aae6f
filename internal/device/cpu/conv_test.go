package cpu_test

import (
	"math/rand/v2"
	"testing"
)

// paddedGeometry returns a geometry whose small image has the given size, with about half a window of padding.
func paddedGeometry(random *rand.Rand, size, kernel []int, stride, dilation int) geometry {
	g := geometry{small: size, kernel: kernel, pads: make([]int, 2*len(size))}
	for axis := range size {
		reach := (kernel[axis]-1)*dilation + 1
		before, after := max(reach/2-random.IntN(2), 0), max((reach-1)/2-random.IntN(2), 0)
		g.pads[axis], g.pads[len(size)+axis] = before, after
		g.strides, g.dilations = append(g.strides, stride), append(g.dilations, dilation)
		g.large = append(g.large, (size[axis]-1)*stride+reach-before-after)
	}
	return g
}

func TestConvolutionsOfNarrowGroups(t *testing.T) {
	for seed := range uint64(80) {
		random := rand.New(rand.NewPCG(seed, 3))
		side := oneOf(random, 1, 3, 4, 5, 7)
		shapes := [][2][]int{
			{{1 + random.IntN(25), 1 + random.IntN(20)}, {side, oneOf(random, side, 2, 13)}},
			{{1 + random.IntN(700)}, {oneOf(random, 3, 31)}},
			{{2, 140}, {5, 5}},
			{{3, 4, 9}, {3, oneOf(random, 1, 3), 3}},
		}[random.IntN(4)]
		g := paddedGeometry(random, shapes[0], shapes[1], oneOf(random, 1, 1, 2), oneOf(random, 1, 1, 1, 2))
		widths := [][2]int{{1, 1}, {1, 1}, {1, 2}, {2, 1}, {3, 3}, {4, 4}, {8, 5}}[random.IntN(7)]
		checkConvolution(t, random, g, 1+random.IntN(2), 2+random.IntN(36/widths[0]), widths[0], widths[1], false)
	}
}

func TestConvolutionsThatAreMostlyBorder(t *testing.T) {
	for seed := range uint64(24) {
		random := rand.New(rand.NewPCG(seed, 4))
		g, fine := paddedGeometry(random, []int{5 + random.IntN(9), 6 + random.IntN(9)}, []int{3, 3}, oneOf(random, 1, 1, 2), oneOf(random, 5, 9, 18)), 17
		switch seed % 4 {
		case 1:
			g = paddedGeometry(random, []int{450}, []int{oneOf(random, 2, 3)}, 1, 100)
		case 2:
			g, fine = paddedGeometry(random, []int{2, 2, 6}, []int{3, 3, 3}, 1, 1), 64
		}
		checkConvolution(t, random, g, 1+random.IntN(2), 1+random.IntN(2), fine, oneOf(random, 17, 70), seed%3 == 0)
	}
}

// These are large enough for Winograd's algorithm, and most sizes leave partial blocks and vectors.
func TestConvolutionsInBlocks(t *testing.T) {
	for seed := range uint64(24) {
		random := rand.New(rand.NewPCG(seed, 5))
		size, kernel, dilation := []int{9 + random.IntN(8), 13 + random.IntN(12)}, []int{3, 3}, 1
		fine, coarse := oneOf(random, 16, 19, 70), oneOf(random, 16, 21, 67)
		switch seed % 4 {
		case 1:
			size, dilation, fine = []int{19 + random.IntN(5), 20 + random.IntN(5)}, 2+random.IntN(2), 19
		case 2:
			size, kernel, fine, coarse = append([]int{3}, size...), []int{3, 3, 3}, 27, 16
		}
		checkConvolution(t, random, paddedGeometry(random, size, kernel, 1, dilation), oneOf(random, 1, 1, 2), oneOf(random, 1, 1, 2), fine, coarse, seed%3 == 0)
	}
}

func TestConvolutionsWithFewOutputs(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 6))
		g, outputs := randomGeometry(random), oneOf(random, 1, 1, 3)
		switch seed % 10 {
		case 0, 1: // long enough for several tasks
			g = paddedGeometry(random, []int{2500}, []int{7}, 1+int(seed%2), 1)
		case 2, 3:
			g = paddedGeometry(random, []int{40, 9}, []int{3, 4}, 1+int(seed%2), 1)
		}
		if seed%2 == 0 {
			checkConvolution(t, random, g, 1+random.IntN(2), 1, 25, outputs, false)
		} else {
			checkConvolution(t, random, g, 1+random.IntN(2), 1, outputs, 25, true)
		}
	}
}
