package quant_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"os/exec"
	"slices"
	"testing"

	"github.com/ebb/ebb/internal/ir/quant"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func normal(shape ...int) *tensor.Dense {
	return graphtest.Normal(rand.New(rand.NewPCG(1, 2)), 1, shape...)
}

func elementsOf(m *quant.Matrix) []float32 {
	return tensor.As[float32](ebbtest.Must(m.Floats().Dense()).Data)
}

func TestEveryBitOfABlockHasOneMeaning(t *testing.T) {
	for _, stored := range quant.Types {
		l := stored.Layout()
		if l == nil {
			continue
		}
		used := make([]int, 8*l.Bytes)
		for bit := range 32 {
			if bit < 16 || l.HasOffset {
				used[8*l.Floats+bit]++
			}
		}
		for _, x := range slices.Concat(l.Elements, l.GroupScales, l.GroupOffsets) {
			for _, f := range []quant.Field{x.Low, x.High} {
				for bit := range int(f.Bits) {
					used[8*int(f.Offset)+int(f.Shift)+bit]++
				}
			}
		}
		if slices.Min(used) != 1 || slices.Max(used) != 1 || len(l.Elements) != l.Len {
			t.Errorf("%v uses its bits %v times", stored, used)
		}
	}
}

// The limits are a little above the error of rounding normal numbers to that many levels.
func TestEncodingLosesNoMoreThanItsBitsImply(t *testing.T) {
	limits := map[quant.Type]float64{
		quant.F32: 0, quant.F16: 3e-4, quant.BF16: 2e-3, quant.Q8_0: 0.006, quant.Q4_0: 0.09, quant.Q4_1: 0.085,
		quant.Q5_0: 0.045, quant.Q5_1: 0.04, quant.Q4_K: 0.085, quant.Q5_K: 0.042, quant.Q6_K: 0.02,
	}
	src := append(tensor.As[float32](normal(16*quant.MaxBlockLen).Data), make([]float32, quant.MaxBlockLen)...)
	for _, stored := range quant.Types {
		data, got, squares := tensor.Aligned(stored.Bytes(len(src))), make([]float32, len(src)), 0.0
		stored.Encode(data, src)
		stored.Decode(got, data)
		for i, x := range got {
			squares += math.Pow(float64(x-src[i]), 2)
		}
		if rms := math.Sqrt(squares / float64(len(src))); !(rms <= limits[stored]) {
			t.Errorf("%v has an error of %.4f, want at most %v", stored, rms, limits[stored])
		}
	}
}

func TestDecodingAgreesWithTheGGUFPackage(t *testing.T) {
	const blocks, script = 8, `
import sys, gguf, numpy
for word in sys.argv[1:]:
    kind = gguf.GGMLQuantizationType(int(word))
    data = numpy.frombuffer(sys.stdin.buffer.read(8 * gguf.GGML_QUANT_SIZES[kind][1]), numpy.uint8)
    sys.stdout.buffer.write(gguf.dequantize(data, kind).tobytes())`
	command, random := exec.Command(ebbtest.Python(t), "-c", script), rand.New(rand.NewPCG(1, 2))
	var input bytes.Buffer
	var got [][]float32
	for _, stored := range quant.Types {
		data, decoded := tensor.Aligned(blocks*stored.BlockBytes()), make([]float32, blocks*stored.BlockLen())
		for i := range data {
			data[i] = byte(random.Uint32())
		}
		stored.Decode(decoded, data)
		input.Write(data)
		got, command.Args = append(got, decoded), append(command.Args, fmt.Sprint(int(stored)))
	}
	command.Stdin = &input
	output, err := command.Output()
	ebbtest.Check(t, err)
	for i, decoded := range got {
		for k, x := range decoded {
			want := math.Float32frombits(binary.LittleEndian.Uint32(output[4*k:]))
			if x != want && !(math.IsNaN(float64(x)) && math.IsNaN(float64(want))) {
				t.Fatalf("element %d of %v is %g, want %g", k, quant.Types[i], x, want)
			}
		}
		output = output[4*len(decoded):]
	}
}

func TestWhatCannotBeReadIsRefusedByName(t *testing.T) {
	for id, name := range map[uint32]string{11: "Q3_K", 1 << 31: "number 2147483648"} {
		_, err := quant.Lookup(id)
		ebbtest.Says(t, err, name)
	}
	for _, shape := range [][2]int{{4, 288}, {0, 256}, {-1, 256}, {1 << 40, 1 << 40}} {
		_, err := quant.NewMatrix("output", quant.Q4_K, shape[0], shape[1], nil)
		ebbtest.Says(t, err, `"output"`)
	}
}

func TestDerivedMatricesHaveTheRightRows(t *testing.T) {
	const rows, cols = 300, 256 // more than a conversion's buffer holds
	d := normal(rows, cols)
	floats, data := quant.FromFloats(weight.FromDense("w", d)), tensor.Aligned(quant.Q4_0.Bytes(rows*cols))
	quant.Q4_0.Encode(data, tensor.As[float32](d.Data))
	want := make([]float32, rows*cols)
	quant.Q4_0.Decode(want, data)

	m := floats.Quantize(quant.Q4_0)
	parts := m.Split(10 << 10)
	joined, _ := quant.Join(parts...)
	shifted := m.Reorder(func(row int) int { return (row + 7) % rows })
	restored, _ := quant.Join(shifted.Slice(rows-7, rows), shifted.Slice(0, rows-7))
	transposed := make([]float32, rows*cols)
	for i, x := range tensor.As[float32](d.Data) {
		transposed[i%cols*rows+i/cols] = x
	}
	columns := quant.FromColumns(weight.FromDense("w", tensor.Of(tensor.Shape{cols, rows}, transposed...))).Quantize(quant.Q4_0)
	for name, derived := range map[string]*quant.Matrix{"quantized": m, "split and joined": joined, "reordered": restored, "from columns": columns} {
		if !slices.Equal(elementsOf(derived), want) {
			t.Errorf("%s: the elements differ", name)
		}
		some := make([]float32, 300)
		ebbtest.Check(t, derived.Floats().Read(tensor.Raw(some), 1001))
		if !slices.Equal(some, want[1001:][:len(some)]) {
			t.Errorf("%s: the elements in the middle of a block differ", name)
		}
	}
	if len(parts) != 5 || m.Quantize(quant.Q8_0) != m {
		t.Errorf("it has %d parts, or was quantized twice", len(parts))
	}
	if _, ok := quant.Join(m, floats); ok {
		t.Error("matrices of two types were joined")
	}
}

func TestRowsThatAreNotWholeBlocksStayFloats(t *testing.T) {
	d := normal(3, 33).To(tensor.BFloat16)
	if m := quant.FromFloats(weight.FromDense("w", d)).Quantize(quant.Q8_0); !slices.Equal(elementsOf(m), tensor.Values[float32](d)) {
		t.Errorf("as %v, the elements differ", m.Type)
	}
}
