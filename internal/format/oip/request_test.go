package oip

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/format/feed"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// read reads a request for a model with a float32 vector x, and an input y of any type and shape.
func read(text string) (*Request[*heapTensor], error) {
	options := accepting(feed.Port{Name: "x", Type: tensor.Float32, Shape: []int{-1}}, feed.Port{Name: "y"})
	return ReadRequest(new(heapScope).allocator(), bodyOf(text), options)
}

func requestOf(name, datatype, rest string) string {
	return fmt.Sprintf(`{"inputs":[{"name":%q,"datatype":%q,%s}]}`, name, datatype, rest)
}

func TestAMalformedRequestNamesItsFault(t *testing.T) {
	const one, binary = `"shape":[1],"data":[1]`, `"shape":[1],"parameters":{"binary_data_size":4}`
	for _, c := range [][2]string{
		{``, "cut short"},
		{`[]`, `'[' where '{' should be`},
		{`{} {}`, "after its end"},
		{`{"id":7}`, "of the wrong kind"},
		{`{"id":"a","id":"b"}`, `"id" is given twice`},
		{`{"inputs":[{"data":[1]}]}`, "inputs[0]: it must have a name, a datatype and a shape"},
		{`{"inputs":[{"data":[1],"name":"x","datatype":"FP32","shape":[2]}]}`, "1 elements do not fill shape [2]"},
		{requestOf("x", "FP32", one+`},{"name":"x","datatype":"FP32",`+one), `input "x": it is given twice`},
		{requestOf("z", "FP32", one), "no such input"},
		{requestOf("x", "FP31", one), "not a datatype"},
		{requestOf("x", "FP64", one), "the model wants FP32"},
		{requestOf("x", "FP32", `"shape":[1,1],"data":[1]`), "the model wants [-1]"},
		{requestOf("x", "FP32", `"shape":[-1],"data":[1]`), "-1"},
		{requestOf("x", "FP32", `"shape":[2],"data":[1]`), "1 elements do not fill"},
		{requestOf("x", "FP32", `"shape":[1],"data":[1,2]`), "more than the 1 elements"},
		{requestOf("x", "FP32", `"shape":[1],"data":1`), `where '[' should be`},
		{requestOf("x", "FP32", `"shape":[2],"data":[1 2]`), `where ']' should be`},
		{requestOf("x", "FP32", `"shape":[1],"data":[1e39]`), "not a valid FP32"},
		{requestOf("x", "FP32", `"shape":[1]`), "either data or"},
		{requestOf("x", "FP32", binary+`,"data":[1]`), "either data or"},
		{requestOf("x", "FP32", one+`,"parameters":{"shared_memory_region":"r"}`), "shared memory"},
		{requestOf("y", "UINT8", `"shape":[1],"data":[256]`), "not a valid UINT8"},
		{requestOf("y", "UINT64", `"shape":[1],"data":[-1]`), "not a valid UINT64"},
		{requestOf("y", "INT32", `"shape":[1],"data":[0.5]`), "not a valid INT32"},
		{requestOf("y", "BOOL", `"shape":[1],"data":[2]`), "not a valid BOOL"},
		{requestOf("y", "BYTES", one), "not a valid BYTES"},
		{requestOf("x", "FP32", binary), HeadLength},
		{requestOf("x", "FP32", binary) + "|123", "cut short"},
		{requestOf("x", "FP32", binary) + "|12345", "extra bytes"},
		{requestOf("y", "FP64", binary) + "|1234", "does not fill FP64[1]"},
		{requestOf("y", "BYTES", binary) + "|\xff\xff\xff\xff", "not 1 strings"},
	} {
		t.Run(c[1], func(t *testing.T) {
			_, err := read(c[0])
			checkError(t, err, c[1])
		})
	}
}

func TestEveryPrefixOfARequestIsRefused(t *testing.T) {
	whole := `{"id":"a","inputs":[{"data":["a\"",""],"name":"y","datatype":"BYTES","shape":[2]},` +
		`{"name":"x","datatype":"FP32","shape":[2],"parameters":{"binary_data_size":8}}]}|12345678`
	for n := range len(whole) + 1 {
		if _, err := read(whole[:n]); (err == nil) != (n == len(whole)) {
			t.Errorf("%s gave error %v", whole[:n], err)
		}
	}
}

// Numbers are left out here, because their grammar is wider than JSON's on purpose.
func TestJSONThatEncodingJSONRefusesIsRefused(t *testing.T) {
	const valid = `{"id":"a", "z":[{"k":null}],"inputs":[{"data":[["a"],["\\"]],"name":"y","datatype":"BYTES","shape":[2]}]}`
	if _, err := read(valid); err != nil {
		t.Fatal(err)
	}
	for i := range len(valid) {
		for _, c := range []string{"", " ", ",", ":", `"`, `\`, "[", "]", "{", "}", "x", "\x00"} {
			for _, text := range []string{valid[:i] + c + valid[i:], valid[:i] + c + valid[i+1:]} {
				if _, err := read(text); err == nil && !json.Valid([]byte(text)) {
					t.Errorf("%q was accepted", text)
				}
			}
		}
	}
}

func TestEachLimitIsExact(t *testing.T) {
	nested := func(depth int) string { return strings.Repeat("[", depth) + "1" + strings.Repeat("]", depth) }
	for _, c := range []struct {
		name    string
		limit   int
		request func(n int) string
		want    string
	}{
		{"head", maxHeadBytes, func(n int) string { return `{"id":"` + strings.Repeat("a", n-len(`"id"""`)) + `"}` }, "over the limit"},
		{"depth of data", maxDepth, func(n int) string { return requestOf("x", "FP32", `"shape":[1],"data":`+nested(n)) }, "nested"},
		{"depth of an unknown key", maxDepth, func(n int) string { return `{"z":` + nested(n) + `}` }, "nested"},
		{"number", maxNumberBytes, func(n int) string {
			return requestOf("x", "FP32", `"shape":[1],"data":[0.`+strings.Repeat("1", n-len("0."))+`]`)
		}, "a number has more than"},
		{"string", maxStringBytes, func(n int) string {
			return requestOf("y", "BYTES", `"shape":[1],"data":["`+strings.Repeat("a", n-len(`""`))+`"]`)
		}, "a string is over the limit"},
		{"all strings", maxTextBytes / 4, func(n int) string { // each empty string takes four bytes for its length
			return requestOf("y", "BYTES", fmt.Sprintf(`"shape":[%d],"parameters":{"binary_data_size":%d}`, n, 4*n)) + "|" + strings.Repeat("\x00", 4*n)
		}, "strings are over the limit"},
	} {
		t.Run(c.name, func(t *testing.T) {
			if _, err := read(c.request(c.limit)); err != nil {
				t.Errorf("at the limit: %v", err)
			}
			_, err := read(c.request(c.limit + 1))
			checkError(t, err, c.want)
		})
	}
}

func TestNothingIsAllocatedBeforeARequestIsAdmitted(t *testing.T) {
	data := `"data":[` + strings.Repeat("1,", 99_999) + `1]`
	for text, want := range map[string]string{
		requestOf("x", "FP32", `"shape":[100000],`+data):                                    "map[x:[100000]] 400000 true",
		requestOf("x", "FP32", data+`,"shape":[100000]`):                                    "map[] 0 false",
		requestOf("x", "FP32", `"shape":[1],"parameters":{"binary_data_size":4}`) + "|1234": "map[x:[1]] 4 true",
	} {
		scope, options := new(heapScope), accepting(feed.Port{Name: "x", Type: tensor.Float32})
		errFull, got := errors.New("full"), ""
		options.Admit = func(shapes map[string][]int, size int64, complete bool) error {
			got = fmt.Sprint(shapes, size, complete)
			return errFull
		}
		if _, err := ReadRequest(scope.allocator(), bodyOf(text), options); !errors.Is(err, errFull) || got != want || len(scope.made) > 0 {
			t.Errorf("%.80s: Admit got %s, want %s; %d tensors were made, and the error is %v", text, got, want, len(scope.made), err)
		}
	}
}

func TestALenientRequestIsConverted(t *testing.T) {
	options := accepting(feed.Port{Name: "x", Type: tensor.Float32})
	options.Lenient = true
	request, err := ReadRequest(new(heapScope).allocator(), bodyOf(requestOf("arr_0", "INT8", `"shape":[2],"data":[-3,4]`)), options)
	if err != nil {
		t.Fatal(err)
	}
	if got := request.Tensors["x"].dense.Data; !bytes.Equal(got, tensor.Vector[float32](-3, 4).Data) {
		t.Errorf("got bytes %x, want -3 and 4 as float32", got)
	}
}

func TestAReplyListsTheRequestedOutputs(t *testing.T) {
	reply := func(text string) (*Message, error) {
		request, err := read(text)
		if err != nil {
			t.Fatal(err)
		}
		return request.Reply("m", []feed.Port{{Name: "a"}, {Name: "b"}})
	}
	for text, want := range map[string][]Named{
		`{}`: {{Name: "a"}, {Name: "b"}},
		`{"outputs":[{"name":"b","parameters":{"binary_data":true}},{"name":"b"}]}`:                                           {{Name: "b", Binary: true}},
		`{"parameters":{"binary_data_output":true},"outputs":[{"name":"b"},{"name":"a","parameters":{"binary_data":false}}]}`: {{Name: "b", Binary: true}, {Name: "a"}},
	} {
		if got, err := reply(text); err != nil || !slices.Equal(got.Tensors, want) {
			t.Errorf("%s gave %v and error %v, want %v", text, got, err, want)
		}
	}
	_, err := reply(`{"outputs":[{"name":"c"}]}`)
	checkError(t, err, `no output "c"`)
	_, err = reply(`{"outputs":[{"name":"a","parameters":{"classification":2}}]}`)
	checkError(t, err, "not supported")
}

func TestAnErrorAboutAnUnnamedArrayNamesItsInput(t *testing.T) {
	options := accepting(feed.Port{Name: "x", Type: tensor.Float32, Shape: []int{1}})
	options.Lenient = true
	_, err := ReadRequest(new(heapScope).allocator(), bodyOf(requestOf("", "FP32", `"shape":[2],"data":[3,4]`)), options)
	checkError(t, err, `input "x": its shape is [2]`)
}
