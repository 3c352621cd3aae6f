package weight

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/ir/tensor"
)

func newRandom() *rand.Rand { return rand.New(rand.NewPCG(1, 1)) }

// randomWeight returns a weight in memory, and its elements. They are integers from 0 to 255.
func randomWeight[T tensor.Number](random *rand.Rand, shape ...int) (*Weight, []T) {
	values := make([]T, tensor.Shape(shape).Len())
	for i := range values {
		values[i] = T(random.IntN(256))
	}
	return FromDense("w", tensor.Of(shape, slices.Clone(values)...)), values
}

// checkReads compares a weight with the wanted array, both whole and in random parts.
func checkReads(t *testing.T, w *Weight, want *tensor.Dense) {
	t.Helper()
	got, err := w.Dense()
	if err != nil || got.Type != want.Type || !got.Shape.Equal(want.Shape) || !bytes.Equal(got.Data, want.Data) {
		t.Fatalf("read whole, %v%v differs from the wanted %v%v (error: %v)", got.Type, got.Shape, want.Type, want.Shape, err)
	}
	random, total, size := newRandom(), want.Shape.Len(), want.Type.Size()
	for i := range 40 {
		first := random.IntN(total + 1)
		count := random.IntN(total - first + 1)
		if i%2 == 0 {
			count %= 5
		}
		part := tensor.Aligned(count * size)
		for j := range part {
			part[j] = 0xaa // a read must not count on zeros
		}
		if err := w.Read(part, first); err != nil || !bytes.Equal(part, want.Data[first*size:][:count*size]) {
			t.Fatalf("%v%v: the %d elements from %d on differ (error: %v)", w.Type, w.Shape, count, first, err)
		}
	}
}

func TestReshapePartAndJoin(t *testing.T) {
	random := newRandom()
	a, x := randomWeight[int16](random, 6, 7)
	empty, _ := randomWeight[int16](random, 0, 7)
	b, y := randomWeight[int16](random, 1, 7)
	checkReads(t, a.Reshape(tensor.Shape{2, 21}), tensor.Of(tensor.Shape{2, 21}, x...))
	checkReads(t, a.Part(5, tensor.Shape{3, 4}), tensor.Of(tensor.Shape{3, 4}, x[5:17]...))
	checkReads(t, Join(tensor.Shape{8, 7}, []*Weight{b, empty, a, b}), tensor.Of(tensor.Shape{8, 7}, slices.Concat(y, x, y)...))
}

func TestSlice(t *testing.T) {
	random := newRandom()
	for range 200 {
		shape := tensor.Shape{1 + random.IntN(5), 1 + random.IntN(5), 1 + random.IntN(5)}
		w, values := randomWeight[float32](random, shape...)
		axis := random.IntN(3)
		from := random.IntN(shape[axis])
		to := from + random.IntN(shape[axis]-from+1)
		var want []float32
		for i, v := range values {
			if at := i / shape[axis+1:].Len() % shape[axis]; from <= at && at < to {
				want = append(want, v)
			}
		}
		sliced := slices.Clone(shape)
		sliced[axis] = to - from
		checkReads(t, w.Slice(axis, from, to), tensor.Of(sliced, want...))
	}
}

func TestCast(t *testing.T) {
	w, values := randomWeight[int32](newRandom(), 3, stagingBytes/4+1)
	for _, to := range []tensor.DType{tensor.Uint8, tensor.Float16, tensor.Int32, tensor.Float64} {
		checkReads(t, w.Cast(to), tensor.Of(w.Shape, values...).To(to))
	}
}

func TestUnpack(t *testing.T) {
	w, packed := randomWeight[uint8](newRandom(), 2*stagingBytes+3)
	for _, c := range []struct {
		t      tensor.DType
		bits   int
		signed bool
	}{{tensor.Uint4, 4, false}, {tensor.Int4, 4, true}, {tensor.Uint2, 2, false}, {tensor.Int2, 2, true}} {
		want := tensor.NewDense(c.t, tensor.Shape{len(packed)*8/c.bits - 1}) // the last byte is not full
		for i := range want.Data {
			value := int(packed[i*c.bits/8]) >> (i * c.bits % 8) % (1 << c.bits)
			if c.signed && value >= 1<<(c.bits-1) {
				value -= 1 << c.bits
			}
			want.Data[i] = byte(value)
		}
		checkReads(t, w.Unpack(c.t, want.Shape), want)
	}
}

func TestXor(t *testing.T) {
	w, want := randomWeight[uint8](newRandom(), 100)
	for i := range want {
		want[i] ^= 0x88
	}
	checkReads(t, w.Xor(0x88), tensor.Vector(want...))
}

func TestZip(t *testing.T) {
	const n = stagingBytes/4 + 5
	random := newRandom()
	a, x := randomWeight[float32](random, n)
	single, y := randomWeight[float32](random, 1)
	c, z := randomWeight[float32](random, n)
	want := make([]float32, n)
	for i := range want {
		want[i] = x[i]*y[0] - z[i]
	}
	checkReads(t, Zip(n, func(v []float64) float64 { return v[0]*v[1] - v[2] }, a, single, c), tensor.Vector(want...))
}

func TestScale(t *testing.T) {
	random := newRandom()
	for _, count := range []int{1, 7, 600} { // Scale reads up to 256 factors at a time
		for _, runLength := range []int{1, 3} {
			for _, step := range []int{1, 277} {
				w, want := randomWeight[float32](random, 2*count*runLength)
				factors, values := randomWeight[float32](random, count)
				factorOf := func(run int) int { return run * step % count }
				for i := range want {
					want[i] *= values[factorOf(i/runLength)]
				}
				checkReads(t, w.Scale(factors, runLength, factorOf), tensor.Vector(want...))
			}
		}
	}
}

func TestDerivedWeightsAreCachedByKey(t *testing.T) {
	w, _ := randomWeight[uint8](newRandom(), 4)
	derive := func() *Weight { return w.Xor(1) }
	if first := w.Derived("a", derive); w.Derived("a", derive) != first || w.Derived("b", derive) == first {
		t.Error("want the same weight for the same key, and another for another key")
	}
}

func TestTransformsPassOnAFailedRead(t *testing.T) {
	failure, shape := errors.New("the disk failed"), tensor.Shape{4}
	source := sourceFunc(func([]byte, int) error { return failure })
	floats, packed := New("w", tensor.Float32, shape, source), New("w", tensor.Uint8, shape, source)
	good, _ := randomWeight[float32](newRandom(), 4)
	sum, identity := func(x []float64) float64 { return x[0] + x[1] }, func(run int) int { return run }
	for name, w := range map[string]*Weight{
		"Part": floats.Part(1, tensor.Shape{2}), "Slice": floats.Slice(0, 1, 3), "Cast": floats.Cast(tensor.Int8),
		"Unpack": packed.Unpack(tensor.Int4, shape), "Xor": packed.Xor(1), "Join": Join(tensor.Shape{8}, []*Weight{good, floats}),
		"Zip": Zip(4, sum, good, floats), "Zip of one element": Zip(4, sum, good, floats.Part(0, tensor.Shape{1})),
		"Scale": floats.Scale(good, 1, identity), "Scale's factors": good.Scale(floats, 1, identity),
	} {
		if _, err := w.Dense(); !errors.Is(err, failure) || !strings.Contains(err.Error(), `"w"`) {
			t.Errorf("%s: got %v, want the failure and the weight's name", name, err)
		}
	}
}
