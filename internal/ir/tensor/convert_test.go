package tensor

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// encode returns the bit pattern that x converts to.
func encode(t DType, x float64) uint64 {
	var bits [8]byte
	copy(bits[:], Scalar(x).To(t).Data)
	return binary.LittleEndian.Uint64(bits[:])
}

// decode returns the value of a bit pattern.
func decode(t DType, bits uint64) float64 {
	d := NewDense(t, Shape{})
	copy(d.Data, binary.LittleEndian.AppendUint64(nil, bits))
	return Values[float64](d)[0]
}

// The patterns are those of IEEE 754 and of ONNX's definitions of the small types.
func TestKnownBitPatterns(t *testing.T) {
	for _, c := range []struct {
		t     DType
		bits  uint64
		value float64
	}{
		{Float32, 0xc0200000, -2.5},
		{Float16, 0x3c00, 1}, {Float16, 0x7bff, 65504}, {Float16, 0x0001, 0x1p-24}, {Float16, 0xfc00, math.Inf(-1)},
		{BFloat16, 0x3f80, 1}, {BFloat16, 0xc049, -3.140625}, {BFloat16, 0x7f80, math.Inf(1)},
		{Float8E4M3FN, 0x38, 1}, {Float8E4M3FN, 0xfe, -448}, {Float8E4M3FN, 0x01, 0x1p-9},
		{Float8E4M3FNUZ, 0x40, 1}, {Float8E4M3FNUZ, 0x7f, 240}, {Float8E4M3FNUZ, 0x01, 0x1p-10},
		{Float8E5M2, 0x3c, 1}, {Float8E5M2, 0x7b, 57344}, {Float8E5M2, 0x01, 0x1p-16},
		{Float8E5M2FNUZ, 0x40, 1}, {Float8E5M2FNUZ, 0x7f, 57344}, {Float8E5M2FNUZ, 0x01, 0x1p-17},
		{Float8E8M0, 0x7f, 1}, {Float8E8M0, 0x00, 0x1p-127}, {Float8E8M0, 0xfe, 0x1p127},
		{Float4E2M1, 0x1, 0.5}, {Float4E2M1, 0x7, 6}, {Float4E2M1, 0xd, -3},
		{Int4, 0xf8, -8}, {Uint4, 0x0f, 15}, {Int2, 0xfe, -2}, {Uint2, 0x03, 3},
		{Int16, 0x8000, -32768}, {Uint32, 0xffffffff, 4294967295}, {Bool, 1, 1},
	} {
		if value, bits := decode(c.t, c.bits), encode(c.t, c.value); value != c.value || bits != c.bits {
			t.Errorf("%v: %#x decodes to %v, and %v encodes to %#x", c.t, c.bits, value, c.value, bits)
		}
	}
}

func TestNaNSurvives(t *testing.T) {
	// The second has a payload only in the bits that the narrow types drop.
	nans := Vector(float32(math.NaN()), math.Float32frombits(0x7f800001))
	for _, to := range []DType{Float16, BFloat16, Float8E4M3FN, Float8E4M3FNUZ, Float8E5M2, Float8E5M2FNUZ, Float8E8M0} {
		if got := Values[float64](nans.To(to)); !math.IsNaN(got[0]) || !math.IsNaN(got[1]) {
			t.Errorf("%v: got %v", to, got)
		}
	}
}

func TestFloatsRoundToNearestWithTiesToEven(t *testing.T) {
	for to, largest := range map[DType]uint64{
		Float16: 0x7bff, BFloat16: 0x7f7f, Float4E2M1: 0x7,
		Float8E4M3FN: 0x7e, Float8E4M3FNUZ: 0x7f, Float8E5M2: 0x7b, Float8E5M2FNUZ: 0x7f,
	} {
		for code := range largest {
			low, high := decode(to, code), decode(to, code+1)
			for _, c := range []struct {
				fraction float64
				want     uint64
			}{{0, code}, {31.0 / 64, code}, {0.5, code + code%2}, {33.0 / 64, code + 1}} {
				x := low + c.fraction*(high-low)
				if got := encode(to, x); got != c.want || decode(to, encode(to, -x)) != -decode(to, c.want) {
					t.Fatalf("%v: %v encodes to %#x and its negative to %#x, want %#x and its negative", to, x, got, encode(to, -x), c.want)
				}
			}
		}
	}
}

func TestRoundingOptions(t *testing.T) {
	for _, c := range []struct {
		rounding Rounding
		to       DType
		x        float64
		want     byte
	}{
		{Rounding{}, Float8E4M3FN, 1e6, 0x7e},
		{Rounding{}, Float8E5M2, math.Inf(-1), 0xfb},
		{Rounding{Overflow: true}, Float8E4M3FN, 1e6, 0x7f},
		{Rounding{Overflow: true}, Float8E4M3FN, 460, 0x7e},
		{Rounding{Overflow: true}, Float8E5M2, -1e6, 0xfc},
		{Rounding{Overflow: true}, Float8E5M2FNUZ, 1e6, 0x80},
		{Rounding{}, Float8E4M3FN, -1e-9, 0x80},
		{Rounding{}, Float8E4M3FNUZ, -1e-9, 0x00},
		{Rounding{Mode: "up"}, Float8E8M0, 1.1, 0x80},
		{Rounding{Mode: "down"}, Float8E8M0, 1.9, 0x7f},
		{Rounding{Mode: "nearest"}, Float8E8M0, 1.4, 0x7f},
		{Rounding{Mode: "nearest"}, Float8E8M0, 1.5, 0x80},
	} {
		got := make([]byte, 1)
		c.rounding.Convert(c.to, got, Float64, Scalar(c.x).Data)
		if got[0] != c.want {
			t.Errorf("%+v: %v as %v is %#x, want %#x", c.rounding, c.x, c.to, got[0], c.want)
		}
	}
}

func TestEveryPairOfTypesKeepsTheValuesThatBothCanHold(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for from := range Int2 + 1 {
		for to := range Int2 + 1 {
			if !Convertible(from) || !Convertible(to) {
				continue
			}
			var common []float64
			for _, x := range []float64{0, 1, 2, 3, 6, 100, 40000, 1 << 40, -1, -2, -96, 0.5, -1.5} {
				if canHold(from, x) && canHold(to, x) {
					common = append(common, x)
				}
			}
			want := make([]float64, 300) // more than the buffer through which 16-bit floats pass
			for i := range want {
				want[i] = common[random.IntN(len(common))]
			}
			if got := Values[float64](Vector(want...).To(from).To(to)); !slices.Equal(got, want) {
				t.Errorf("%v to %v: got %v, want %v", from, to, got, want)
			}
		}
	}
}

func canHold(t DType, x float64) bool {
	if IsFloat(t) || IsTinyFloat(t) || t == Bool {
		return decode(t, encode(t, x)) == x
	}
	low, high := Limits(t)
	return x == math.Trunc(x) && low <= x && x <= high
}

func TestIntegersTruncateAndWrap(t *testing.T) {
	for _, c := range []struct {
		from *Dense
		to   DType
		want []int64
	}{
		{Vector(2.9, -2.9), Int32, []int64{2, -2}},
		{Vector(0, 0.1, -3), Bool, []int64{0, 1, 1}},
		{Ints(200, -129), Int8, []int64{-56, 127}},
		{Ints(8, 17), Int4, []int64{-8, 1}},
		{Ints(-1, 5), Uint2, []int64{3, 1}},
		{Ints(1<<53 + 1), Uint64, []int64{1<<53 + 1}}, // which float64 cannot hold
	} {
		if got := Values[int64](c.from.To(c.to)); !slices.Equal(got, c.want) {
			t.Errorf("%v as %v: got %v, want %v", Values[float64](c.from), c.to, got, c.want)
		}
	}
}
