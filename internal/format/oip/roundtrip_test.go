package oip

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/ebb/ebb/internal/format/feed"
	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// The last shape spans several batches of elements, and several chunks of a spool.
var testShapes = [][]int{{}, {0}, {2, 0, 3}, {1}, {2, 3}, {3, 7001}}

// randomTensor returns a tensor with random bits, except that floats are finite.
func randomTensor(dtype tensor.DType, shape []int) *heapTensor {
	random, scope := rand.New(rand.NewPCG(uint64(dtype), uint64(len(shape)))), new(heapScope)
	if dtype == tensor.String {
		pieces := []string{"", "a", `"`, `\`, "]", "}", ",", "  ", "\n", "\x00", "é", "😀", "<"}
		texts := make([]string, tensor.Shape(shape).Len())
		for i := range texts {
			for range random.IntN(4) {
				texts[i] += pieces[random.IntN(len(pieces))]
			}
		}
		return scope.fromStrings(texts, shape...)
	}
	h := scope.Make(dtype, shape, func(data []byte) error {
		for i := range data {
			data[i] = byte(random.Uint32())
			if dtype == tensor.Bool {
				data[i] &= 1
			}
		}
		return nil
	})
	if tensor.IsFloat(dtype) {
		for i, x := range tensor.Values[float64](h.dense) {
			if math.IsNaN(x) || math.IsInf(x, 0) {
				clear(h.dense.Data[i*dtype.Size():][:dtype.Size()])
			}
		}
	}
	return h
}

func forEachTensor(t *testing.T, test func(*testing.T, *heapTensor)) {
	for dtype, name := range typeNames {
		for _, shape := range testShapes {
			t.Run(fmt.Sprint(name, shape), func(t *testing.T) { test(t, randomTensor(dtype, shape)) })
		}
	}
}

// goSlice returns a tensor's elements as a slice that encoding/json writes as a list.
func goSlice(h *heapTensor) any {
	switch dtype := h.DType(); {
	case dtype == tensor.String:
		return append([]string{}, box.OpenStrings(h.dense.Data).All()...)
	case dtype == tensor.Bool:
		return append([]bool{}, tensor.As[bool](h.dense.Data)...)
	case dtype == tensor.Uint64:
		return append([]uint64{}, tensor.As[uint64](h.dense.Data)...)
	case dtype == tensor.Float64:
		return append([]float64{}, tensor.As[float64](h.dense.Data)...)
	case tensor.IsFloat(dtype):
		return append([]float32{}, tensor.Values[float32](h.dense)...)
	}
	return append([]int64{}, tensor.Values[int64](h.dense)...)
}

func TestEveryTypeSurvivesARoundTrip(t *testing.T) {
	forEachTensor(t, func(t *testing.T, x *heapTensor) {
		for _, binary := range [][2]bool{{false, false}, {true, true}, {true, false}, {false, true}} {
			tensors := []Named{{"b", x, binary[0]}, {"a", x, binary[1]}}

			wire, head := encode(t, &Message{Model: "m", Tensors: tensors})
			names, outputs, err := ReadReply(new(heapScope).allocator(), Body{bytes.NewReader(wire), head, -1})
			if err != nil || !slices.Equal(names, []string{"b", "a"}) {
				t.Fatalf("binary %v: the reply has %q, and error %v", binary, names, err)
			}
			checkSame(t, outputs["a"], x)
			checkSame(t, outputs["b"], x)

			wire, head = encode(t, &Message{Tensors: tensors})
			body := Body{iotest.OneByteReader(bytes.NewReader(wire)), head, -1}
			request, err := ReadRequest(new(heapScope).allocator(), body, accepting(feed.Port{Name: "a", Type: x.DType()}, feed.Port{Name: "b"}))
			if err != nil {
				t.Fatalf("binary %v: %v", binary, err)
			}
			checkSame(t, request.Tensors["a"], x)
			checkSame(t, request.Tensors["b"], x)
		}
	})
}

func TestEncodingJSONReadsWhatIsWritten(t *testing.T) {
	forEachTensor(t, func(t *testing.T, x *heapTensor) {
		wire, _ := encode(t, &Message{ID: `"7"`, Model: "m", Tensors: []Named{{Name: "y\n", Tensor: x}}})
		var reply struct {
			ID      string
			Model   string `json:"model_name"`
			Outputs []struct {
				Name, Datatype string
				Shape          []int
				Data           json.RawMessage
			}
		}
		if err := json.Unmarshal(wire, &reply); err != nil || len(reply.Outputs) != 1 {
			t.Fatalf("%v in %.200s", err, wire)
		}
		y, want := reply.Outputs[0], goSlice(x)
		if reply.ID != `"7"` || reply.Model != "m" || y.Name != "y\n" || y.Datatype != typeNames[x.DType()] || !reflect.DeepEqual(y.Shape, x.shape) {
			t.Errorf("wrong description in %.200s", wire)
		}
		got := reflect.New(reflect.TypeOf(want))
		if err := json.Unmarshal(y.Data, got.Interface()); err != nil || !reflect.DeepEqual(got.Elem().Interface(), want) {
			t.Errorf("got %.200s and error %v, want %.200s", y.Data, err, fmt.Sprint(want))
		}
	})
}

// encoding/json sorts a map's keys, so here the data comes before its description and is spooled:
// as elements if the model declares a type, and otherwise as text.
func TestWhatEncodingJSONWritesIsRead(t *testing.T) {
	forEachTensor(t, func(t *testing.T, x *heapTensor) {
		input := map[string]any{"name": "x", "datatype": typeNames[x.DType()], "shape": x.shape, "data": goSlice(x), "unknown": []any{"]", nil}}
		wire, err := json.MarshalIndent(map[string]any{"inputs": []any{input}}, "\r", "\t")
		if err != nil {
			t.Fatal(err)
		}
		for _, declared := range []tensor.DType{x.DType(), 0} {
			scope := new(heapScope)
			request, err := ReadRequest(scope.allocator(), Body{bytes.NewReader(wire), -1, -1}, accepting(feed.Port{Name: "x", Type: declared}))
			if err != nil {
				t.Fatal(err)
			}
			checkSame(t, request.Tensors["x"], x)
			for _, h := range scope.made {
				if h.released == (h == request.Tensors["x"]) {
					t.Errorf("%v%v: released is %v, but only the input should be left", h.DType(), h.shape, h.released)
				}
			}
		}
	})
}

func TestOtherNotationsForElements(t *testing.T) {
	for _, c := range []struct{ datatype, data, want string }{
		{"FP32", `[NaN,Infinity,-Infinity,-0.0]`, `[NaN,Infinity,-Infinity,-0]`},
		{"FP16", `[NaN,Infinity,-Infinity,0.1]`, `[NaN,Infinity,-Infinity,0.099975586]`},
		{"FP64", `[[1E+2, 2], [[3], 4e-1]]`, `[100,2,3,0.4]`},
		{"INT64", `[3.0,1e3,9223372036854775807,-9223372036854775808]`, `[3,1000,9223372036854775807,-9223372036854775808]`},
		{"BOOL", `[1,0,true,false]`, `[true,false,true,false]`},
		{"BYTES", `["\u0041","\/","a  b",""]`, `["A","/","a  b",""]`},
	} {
		text := fmt.Sprintf(`{"outputs":[{"name":"y","datatype":%q,"shape":[2,2],"data":%s}]}`, c.datatype, c.data)
		_, outputs, err := ReadReply(new(heapScope).allocator(), bodyOf(text))
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		wire, _ := encode(t, &Message{Model: "m", Tensors: []Named{{Name: "y", Tensor: outputs["y"]}}})
		if !strings.Contains(string(wire), `"data":`+c.want) {
			t.Errorf("%s became %s, want %s", c.data, wire, c.want)
		}
	}
}

func TestBinaryDataIsLittleEndianAndStringsFollowTheirLengths(t *testing.T) {
	numbers := &heapTensor{dense: tensor.Vector[int16](0x0102, -2), shape: []int{2}}
	texts := new(heapScope).fromStrings([]string{"ab", ""}, 2)
	wire, head := encode(t, &Message{Model: "m", Tensors: []Named{{"n", numbers, true}, {"s", texts, true}}})
	if want := "\x02\x01\xfe\xff" + "\x02\x00\x00\x00ab\x00\x00\x00\x00"; string(wire[head:]) != want || !json.Valid(wire[:head]) {
		t.Errorf("got %s and then %q, want JSON and then %q", wire[:head], wire[head:], want)
	}
}
