package kernel

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
)

// A trial draws the same operands for each instruction set.
type trial struct {
	*rand.Rand
	t *testing.T
}

func (r trial) floats(n int) []float32 {
	out := guarded(r.t, n)
	for i := range out {
		out[i] = float32(r.NormFloat64())
	}
	return out
}

// matrix leaves gaps between rows, which a kernel must not touch.
func (r trial) matrix(rows, cols int) Matrix {
	stride := cols + r.IntN(3)
	return Matrix{r.floats((rows-1)*stride + cols), stride}
}

func (r trial) sometimes(n int) []float32 {
	if r.IntN(2) == 0 {
		return nil
	}
	return r.floats(n)
}

func (r trial) function() *Func {
	return &Func{Op: UnaryOp(r.IntN(int(unaryOps))), Alpha: 0.3, Beta: 0.5, Low: -0.25, High: 1, Shift: 2}
}

func (r trial) activation() *Func {
	f := r.function()
	f.Op = []UnaryOp{Identity, Clamp, Gate, Tanh}[r.IntN(4)]
	return f
}

func near(got, want float32, tolerance float64) bool {
	g, w := float64(got), float64(want)
	return g == w || math.IsNaN(g) && math.IsNaN(w) || math.Abs(g-w) <= tolerance*(1+math.Abs(w))
}

// holdToPortable runs a seeded kernel on every instruction set, and compares what it returns.
func holdToPortable(t *testing.T, trials int, tolerance float64, run func(trial, *ISA) []float32) {
	if len(Available()) == 1 {
		t.Skip("this build has only the portable kernels")
	}
	for _, isa := range Available()[1:] {
		t.Run(isa.Name, func(t *testing.T) {
			for seed := range uint64(trials) {
				want := run(trial{rand.New(rand.NewPCG(seed, 1)), t}, Portable)
				got := run(trial{rand.New(rand.NewPCG(seed, 1)), t}, isa)
				for i := range want {
					if !near(got[i], want[i], tolerance) {
						t.Fatalf("seed %d: element %d is %g, want %g", seed, i, got[i], want[i])
					}
				}
			}
		})
	}
}

func TestMultiply(t *testing.T) {
	holdToPortable(t, 600, 2e-5, func(r trial, isa *ISA) []float32 {
		rows, cols := 1+r.IntN(21), 1+r.IntN(64)
		p := Product{Rows: rows, Depth: 1 + r.IntN(11), Then: r.activation()}
		reach := p.Depth
		for range r.IntN(3) {
			p.Jumps = append(p.Jumps, 1+r.IntN(20))
			reach += p.Jumps[len(p.Jumps)-1]
		}
		if p.Jumps != nil {
			p.Jumps = append(p.Jumps, 0)
		}
		p.Width = r.IntN(8)
		if p.Width > 0 {
			p.Skip, p.Gap = r.IntN(p.Width), r.IntN(9)
		}
		p.A.Stride = 1 + r.IntN(12)
		if r.IntN(4) == 0 {
			p.StepA, p.A.Stride, p.Width, p.Skip = 1+r.IntN(30), 1, 0, 0
			reach += (p.Depth - 1) * (p.StepA - 1)
		}
		p.A.Data = r.floats(p.rowOfA(rows-1) + reach)
		depth := p.Depth * max(len(p.Jumps), 1)
		b, c, bias := r.matrix(depth, cols), r.matrix(rows, cols), r.sometimes(cols)
		start := []Matrix{{}, c, r.matrix(rows, cols)}[r.IntN(3)]
		for col := 0; col < cols; col += isa.Panel {
			p.Cols = min(isa.Panel, cols-col)
			p.B = guarded(r.t, depth*isa.Padded(p.Cols))
			isa.Copy(Matrix{p.B, isa.Padded(p.Cols)}, b.From(0, col), depth, p.Cols)
			p.StrideB = 0
			if p.Cols == isa.Panel && depth%2 == 0 && p.StepA == 0 {
				p.B, p.StrideB = b.From(0, col).Data, b.Stride
			}
			p.C, p.Start, p.Bias, p.Ahead = c.From(0, col), start.From(0, col), Matrix{Data: bias}.From(0, col).Data, b.Data
			isa.Multiply(&p)
		}
		return c.Data
	})
}

func TestSlide(t *testing.T) {
	holdToPortable(t, 800, 1e-5, func(r trial, isa *ISA) []float32 {
		w := Window{
			Reduction: Reduction(max(r.IntN(5)-2, 0)), Pixels: 1 + r.IntN(20), Channels: 1 + r.IntN(40),
			Rows: 1 + r.IntN(3), Cols: 1 + r.IntN(5), Scale: 0.5,
		}
		w.ColStep = w.Channels + r.IntN(2)
		w.RowStep, w.Src.Stride, w.WeightCols = 7*w.ColStep, w.ColStep*(1+r.IntN(3)), w.Cols+r.IntN(2)
		w.Src.Data = r.floats((w.Pixels-1)*w.Src.Stride + (w.Rows-1)*w.RowStep + (w.Cols-1)*w.ColStep + w.Channels)
		w.Dst = r.matrix(w.Pixels, w.Channels)
		if w.Reduction == Weighted {
			w.Weights = r.matrix((w.Rows-1)*w.WeightCols+w.Cols, w.Channels)
			w.Bias, w.Then = r.sometimes(w.Channels), r.activation()
		}
		isa.ReduceWindows(&w)
		return w.Dst.Data
	})
}

func TestRowKernels(t *testing.T) {
	kernels := map[string]func(r trial, isa *ISA, dst, src Matrix, rows, cols int){
		"Map": func(r trial, isa *ISA, dst, src Matrix, rows, cols int) { isa.Map(r.function(), dst, src, rows, cols) },
		"Zip": func(r trial, isa *ISA, dst, src Matrix, rows, cols int) {
			op, form := BinaryOp(r.IntN(int(binaryOps))), Form(r.IntN(int(forms)))
			a, b := src, r.matrix(rows, cols)
			switch form {
			case BroadcastA:
				a = r.matrix(rows, 1)
			case BroadcastB:
				b = r.matrix(rows, 1)
			}
			isa.Zip(op, form, dst, a, b, rows, cols)
		},
		"Softmax": func(_ trial, isa *ISA, dst, src Matrix, rows, cols int) { isa.Softmax(dst, src, rows, cols) },
		"Sum":     func(_ trial, isa *ISA, dst, src Matrix, rows, cols int) { isa.Sum(dst, src, rows, cols, 0.25) },
		"Normalize": func(r trial, isa *ISA, dst, src Matrix, rows, cols int) {
			isa.Normalize(&Norm{r.IntN(2) == 0, 1e-2, r.floats(cols), r.sometimes(cols)}, dst, src, rows, cols)
		},
	}
	for name, kernel := range kernels {
		t.Run(name, func(t *testing.T) {
			holdToPortable(t, 400, 4e-6, func(r trial, isa *ISA) []float32 {
				rows, cols := 1+r.IntN(4), 1+r.IntN(150)
				src := r.matrix(rows, cols)
				dst := []Matrix{src, r.matrix(rows, cols)}[r.IntN(2)]
				kernel(r, isa, dst, src, rows, cols)
				return dst.Data
			})
		})
	}
}

func TestTranspose(t *testing.T) {
	holdToPortable(t, 200, 0, func(r trial, isa *ISA) []float32 {
		rows, cols := 1+r.IntN(35), 1+r.IntN(35)
		dst := r.matrix(cols, rows)
		if r.IntN(4) == 0 {
			dst = Matrix{r.floats((cols-1)*256 + rows), 256}
		}
		isa.Transpose(dst, r.matrix(rows, cols), rows, cols)
		return dst.Data
	})
}

func TestMathsAcrossAllMagnitudes(t *testing.T) {
	in := []float32{float32(math.NaN())}
	for bits := uint64(0); bits < 1<<32; bits += 1<<17 + 1 {
		if x := math.Float32frombits(uint32(bits)); math.Abs(float64(x)) < 1e12 {
			in = append(in, x)
		}
	}
	limits := map[UnaryOp]struct{ relative, absolute float64 }{
		Exp: {3e-7, 2e-45}, Sigmoid: {4e-7, 2e-38}, Tanh: {4e-7, 1e-44}, Erf: {4e-7, 1e-44},
		Swish: {4e-7, 1e-35}, Gelu: {3e-7, 4e-7}, GeluTanh: {4e-7, 1e-7},
	}
	out := make([]float32, len(in))
	for _, isa := range Available() {
		for op, limit := range limits {
			f := Func{Op: op, Alpha: 1}
			isa.Map(&f, Matrix{Data: out}, Matrix{Data: in}, 1, len(in))
			for i, x := range in {
				want := f.Exact(float64(x))
				if !near(out[i], float32(want), 0) && !(math.Abs(float64(out[i])-want) <= limit.relative*math.Abs(want)+limit.absolute) {
					t.Errorf("%s: function %d of %g is %g, want %g", isa.Name, op, x, out[i], want)
					break
				}
			}
		}
	}
}

func TestShortOperandsPanicBeforeAssembly(t *testing.T) {
	for _, isa := range Available() {
		func() {
			defer func() {
				if recover() == nil {
					t.Errorf("%s wrote past its destination", isa.Name)
				}
			}()
			isa.Map(&Func{}, Matrix{Data: make([]float32, 20)[:19]}, Matrix{Data: make([]float32, 20)}, 1, 20)
		}()
	}
}

func BenchmarkMultiply(b *testing.B) {
	for _, isa := range Available() {
		for _, depth := range []int{16, 128, 256, 768} {
			b.Run(fmt.Sprint(isa.Name, "/", depth), func(b *testing.B) {
				const rows = 96
				p := Product{
					A: Matrix{guarded(b, rows*depth), depth}, B: guarded(b, depth*isa.Panel),
					C: Matrix{guarded(b, rows*isa.Panel), isa.Panel}, Depth: depth, Rows: rows, Cols: isa.Panel,
				}
				clear(p.A.Data)
				clear(p.B)
				for b.Loop() {
					isa.Multiply(&p)
				}
				b.ReportMetric(float64(2*rows*depth*isa.Panel*b.N)/float64(b.Elapsed().Nanoseconds()), "GFLOP/s")
			})
		}
	}
}
