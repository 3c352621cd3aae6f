package onnx

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// holding returns a model whose output is the constant "w", which is stored in the given field of its graph.
func holding(field protowire.Number, constant message) []byte {
	return message{}.bytes(modelGraph, message{}.bytes(field, constant).bytes(graphOutput, message{}.text(infoName, "w")))
}

func external(location string, offset int64, shape ...int) []byte {
	entry := func(key, value string) message { return message{}.text(1, key).text(2, value) }
	return holding(graphInitializer, tensorHeader("w", tensor.Uint8, shape).number(tensorLocation, locationExternal).
		bytes(tensorExternal, entry("location", location)).bytes(tensorExternal, entry("offset", fmt.Sprint(offset))))
}

func openBytes(file []byte) (*graph.Model, error) {
	return OpenFS(fstest.MapFS{"m": {Data: file}}, "m")
}

func TestAHuggingFaceCacheWithOverTwoGiB(t *testing.T) {
	t.Chdir(t.TempDir())
	const size = 5 << 30
	check(t, os.Mkdir("blobs", 0o777), os.MkdirAll("snapshots/main", 0o777), os.WriteFile("blobs/1", external("model.onnx_data", 1<<30, size), 0o666))
	if err := os.Symlink("../../blobs/1", "snapshots/main/model.onnx"); err != nil {
		t.Skip("this system has no symbolic links: ", err)
	}
	data, err := os.Create("blobs/2")
	check(t, err)
	_, err = data.WriteAt([]byte("end"), 1<<30+size-3) // the rest is a hole
	check(t, err, data.Close(), os.Symlink("../../blobs/2", "snapshots/main/model.onnx_data"))
	m, err := Open("snapshots/main/model.onnx")
	check(t, err)
	end := make([]byte, 3)
	check(t, m.Graph.Outputs[0].Weight.Read(end, size-3), m.Close())
	if string(end) != "end" {
		t.Errorf("got %q", end)
	}
}

func TestExternalDataStaysInTheFolder(t *testing.T) {
	dir := t.TempDir()
	check(t, os.Mkdir(dir+"/in", 0o777), os.WriteFile(dir+"/out", []byte("x"), 0o666))
	for _, location := range []string{"../out", `..\out`, "a/../../out", filepath.Join(dir, "out"), ""} {
		check(t, os.WriteFile(dir+"/in/m", external(location, 0, 1), 0o666))
		if _, err := Open(dir + "/in/m"); err == nil || !strings.Contains(err.Error(), "not inside") {
			t.Errorf("%q: got %v", location, err)
		}
	}
}

func sparseModel(indices *tensor.Dense) []byte {
	return holding(graphSparse, message{}.bytes(sparseValues, EncodeTensor("w", tensor.Vector[uint8](7, 8))).
		bytes(sparseIndices, EncodeTensor("", indices)).number(sparseDims, 2).number(sparseDims, 3))
}

func TestSparseAndPackedConstants(t *testing.T) {
	for i, c := range []struct {
		file []byte
		want []int8
	}{
		{sparseModel(tensor.Ints(1, 5)), []int8{0, 7, 0, 0, 0, 8}},
		{sparseModel(tensor.Of[int64](tensor.Shape{2, 2}, 0, 1, 1, 2)), []int8{0, 7, 0, 0, 0, 8}},
		{holding(graphInitializer, tensorHeader("w", tensor.Int4, []int{3}).text(tensorRaw, "\x8f\x07")), []int8{-1, -8, 7}},
		{holding(graphInitializer, tensorHeader("w", tensor.Uint2, []int{5}).number(tensorInt32s, 0b11100100).number(tensorInt32s, 2)), []int8{0, 1, 2, 3, 2}},
	} {
		m, err := openBytes(c.file)
		check(t, err)
		if !slices.Equal(tensor.Values[int8](m.Graph.Outputs[0].Const), c.want) {
			t.Errorf("case %d: got %v, want %v", i, m.Graph.Outputs[0].Const, c.want)
		}
	}
}

func TestLimitsAreRefusedByName(t *testing.T) {
	nested := message{}
	for range maxNesting + 1 {
		nested = message{}.bytes(graphNode, message{}.text(nodeOp, "If").bytes(nodeAttribute, message{}.bytes(attrGraph, nested)))
	}
	doubling := message{}.bytes(modelGraph, message{}.bytes(graphNode, message{}.text(nodeOp, "f0")))
	for i := range 40 { // each function calls the next twice
		call := message{}.text(nodeOp, fmt.Sprint("f", i+1))
		doubling = doubling.bytes(modelFunctions, message{}.text(functionName, fmt.Sprint("f", i)).bytes(functionNode, call).bytes(functionNode, call))
	}
	for want, file := range map[string][]byte{
		"nest deeper": message{}.bytes(modelGraph, nested), "more nodes": doubling, "rank": external("", 0, make([]int, 33)...),
		"2^44": external("", 0, 1<<30, 1<<30), "do not suit": sparseModel(tensor.Ints(1, 6)),
	} {
		if _, err := openBytes(file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
