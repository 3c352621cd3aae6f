package kernel

import "testing"

func TestWinogradTransforms(t *testing.T) {
	// positions returns a matrix with a row for each block, and the distance between its positions.
	positions := func(r trial, blocks, channels int) (Matrix, int) {
		m := r.matrix(Positions*blocks, channels)
		return m, blocks * m.Stride
	}
	for name, transform := range map[string]func(r trial, isa *ISA) []float32{
		"input": func(r trial, isa *ISA) []float32 {
			k := InputTransform{Blocks: 1 + r.IntN(3), Channels: 1 + r.IntN(40)}
			pixels := k.Blocks*BlockCols + 2
			k.Src = r.matrix(PositionRows*pixels, k.Channels)
			k.SrcLine = pixels * k.Src.Stride
			k.Dst, k.PositionStep = positions(r, k.Blocks, k.Channels)
			isa.TransformInput(&k)
			return k.Dst.Data
		},
		"filters": func(r trial, isa *ISA) []float32 {
			k := FilterTransform{Row: r.IntN(PositionRows), Count: 1 + r.IntN(40)}
			k.Src, k.Dst = r.matrix(9, k.Count), r.matrix(PositionCols, k.Count)
			isa.TransformFilters(&k)
			return k.Dst.Data
		},
		"output": func(r trial, isa *ISA) []float32 {
			k := OutputTransform{Row: r.IntN(BlockRows), Pixels: 1 + r.IntN(12), Channels: 1 + r.IntN(40), Then: r.function()}
			k.Then.Op = []UnaryOp{Identity, Clamp, Gate}[r.IntN(3)]
			k.Src, k.PositionStep = positions(r, (k.Pixels+BlockCols-1)/BlockCols, k.Channels)
			k.Dst, k.Bias = r.matrix(k.Pixels, k.Channels), r.sometimes(k.Channels)
			k.Residual = []Matrix{{}, k.Dst, r.matrix(k.Pixels, k.Channels)}[r.IntN(3)]
			isa.TransformOutput(&k)
			return k.Dst.Data
		},
	} {
		t.Run(name, func(t *testing.T) { holdToPortable(t, 100, 1e-5, transform) })
	}
}
