package weight

import (
	"slices"
	"sync"

	"github.com/ebb/ebb/internal/ir/tensor"
)

const stagingBytes = 16 << 10

var staging = sync.Pool{New: func() any { return new([stagingBytes / 8]uint64) }}

// staged splits n elements of size bytes each into consecutive parts that fit a small reusable buffer, and
// calls f for each part.
func staged(n, size int, f func(buffer []byte, first, count int) error) error {
	aligned := staging.Get().(*[stagingBytes / 8]uint64)
	defer staging.Put(aligned)
	for first := 0; first < n; first += stagingBytes / size {
		count := min(n-first, stagingBytes/size)
		if err := f(tensor.Raw(aligned[:])[:count*size], first, count); err != nil {
			return err
		}
	}
	return nil
}

type sourceFunc func(dst []byte, offset int) error

func (f sourceFunc) Read(dst []byte, offset int) error { return f(dst, offset) }

// Reshape returns the same elements with another shape.
func (w *Weight) Reshape(shape tensor.Shape) *Weight { return New(w.Name, w.Type, shape, w.Source) }

// Part returns a weight of the given shape, made of w's consecutive elements from index first on.
func (w *Weight) Part(first int, shape tensor.Shape) *Weight {
	return New(w.Name, w.Type, shape, sourceFunc(func(dst []byte, offset int) error {
		return w.Source.Read(dst, first*w.Type.Size()+offset)
	}))
}

// Slice returns positions [from, to) along an axis.
func (w *Weight) Slice(axis, from, to int) *Weight {
	shape, inner := slices.Clone(w.Shape), w.Shape[axis+1:].Len()*w.Type.Size()
	shape[axis] = to - from
	run := shape[axis] * inner
	return New(w.Name, w.Type, shape, sourceFunc(func(dst []byte, offset int) error {
		for len(dst) > 0 {
			n := min(len(dst), run-offset%run)
			if err := w.Source.Read(dst[:n], (offset/run*w.Shape[axis]+from)*inner+offset%run); err != nil {
				return err
			}
			dst, offset = dst[n:], offset+n
		}
		return nil
	}))
}

// Cast returns w converted to another type.
func (w *Weight) Cast(to tensor.DType) *Weight {
	if to == w.Type {
		return w
	}
	return New(w.Name, to, w.Shape, sourceFunc(func(dst []byte, offset int) error {
		return staged(len(dst)/to.Size(), w.Type.Size(), func(buffer []byte, first, count int) error {
			if err := w.Source.Read(buffer, (offset/to.Size()+first)*w.Type.Size()); err != nil {
				return err
			}
			tensor.Convert(to, dst[first*to.Size():][:count*to.Size()], w.Type, buffer)
			return nil
		})
	}))
}

// Derived returns the weight that derive makes from w. The result is cached by key, so that all plans share one weight.
func (w *Weight) Derived(key any, derive func() *Weight) *Weight {
	found, ok := w.derived.Load(key)
	if !ok {
		found, _ = w.derived.LoadOrStore(key, derive())
	}
	return found.(*Weight)
}

// Unpack reads w's bytes as packed elements of a type of under 8 bits, lowest bits first, and gives each a byte.
func (w *Weight) Unpack(t tensor.DType, shape tensor.Shape) *Weight {
	bits := tensor.Bits(t)
	perByte := 8 / bits
	var elements [256][4]byte
	for packed := range elements {
		for i := range perByte {
			elements[packed][i] = tensor.Extend(t, byte(packed>>(i*bits)))
		}
	}
	return New(w.Name, t, shape, sourceFunc(func(dst []byte, offset int) error {
		skip := offset % perByte
		return staged((skip+len(dst)+perByte-1)/perByte, 1, func(buffer []byte, first, _ int) error {
			err := w.Source.Read(buffer, offset/perByte+first)
			for _, packed := range buffer {
				for ; skip < perByte && len(dst) > 0; skip++ {
					dst[0], dst = elements[packed][skip], dst[1:]
				}
				skip = 0
			}
			return err
		})
	}))
}

// Xor returns w, whose elements must be bytes, with the given bits flipped in each.
func (w *Weight) Xor(bits byte) *Weight {
	return New(w.Name, w.Type, w.Shape, sourceFunc(func(dst []byte, offset int) error {
		err := w.Source.Read(dst, offset)
		for i := range dst {
			dst[i] ^= bits
		}
		return err
	}))
}

// Join returns a weight of the given shape, made of the elements of parts one after another.
func Join(shape tensor.Shape, parts []*Weight) *Weight {
	return New(parts[0].Name, parts[0].Type, shape, sourceFunc(func(dst []byte, offset int) error {
		for _, part := range parts {
			if n := min(len(dst), part.Bytes()-offset); n > 0 {
				if err := part.Source.Read(dst[:n], offset); err != nil {
					return err
				}
				dst = dst[n:]
			}
			offset = max(offset-part.Bytes(), 0)
		}
		return nil
	}))
}

// Zip returns a float32 vector of n elements. Element i is f applied to element i of each operand. The
// operands are float32, and one that has a single element is repeated.
func Zip(n int, f func(x []float64) float64, operands ...*Weight) *Weight {
	return New(operands[0].Name, tensor.Float32, tensor.Shape{n}, sourceFunc(func(dst []byte, offset int) error {
		out := tensor.As[float32](dst)
		x := make([]float64, len(operands))
		return staged(len(out), 4*len(operands), func(buffer []byte, first, count int) error {
			columns := tensor.As[float32](buffer)
			for k, w := range operands {
				if err := w.readRepeated(columns[k*count:][:count], offset/4+first); err != nil {
					return err
				}
			}
			for i := range count {
				for k := range x {
					x[k] = float64(columns[k*count+i])
				}
				out[first+i] = float32(f(x))
			}
			return nil
		})
	}))
}

func (w *Weight) readRepeated(dst []float32, first int) error {
	if w.Shape.Len() != 1 {
		return w.Source.Read(tensor.Raw(dst), 4*first)
	}
	err := w.Source.Read(tensor.Raw(dst[:1]), 0)
	for i := range dst {
		dst[i] = dst[0]
	}
	return err
}

// Scale multiplies a float32 weight by factors. It divides w into runs of runLength consecutive elements, and
// factorOf returns the index of the factor for each run.
func (w *Weight) Scale(factors *Weight, runLength int, factorOf func(run int) int) *Weight {
	return New(w.Name, w.Type, w.Shape, sourceFunc(func(dst []byte, offset int) error {
		if err := w.Source.Read(dst, offset); err != nil {
			return err
		}
		window := make([]float32, min(factors.Shape.Len(), 256))
		from := -len(window) // index of the first factor in the window
		for out, at := tensor.As[float32](dst), offset/4; len(out) > 0; {
			k := factorOf(at / runLength)
			if k < from || k >= from+len(window) {
				from = min(k, factors.Shape.Len()-len(window))
				if err := factors.Source.Read(tensor.Raw(window), 4*from); err != nil {
					return err
				}
			}
			n, factor := min(len(out), runLength-at%runLength), window[k-from]
			for i := range out[:n] {
				out[i] *= factor
			}
			out, at = out[n:], at+n
		}
		return nil
	}))
}
