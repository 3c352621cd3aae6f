package main

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/onnx"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// tinyDecoder is one head of attention, with the inputs and outputs of an exported decoder.
func tinyDecoder() []byte {
	const words, size = 50, 8
	s, along := &graphtest.Builder{Random: rand.New(rand.NewPCG(1, 1))}, graph.Of("axis", 2)
	x := s.Do("Unsqueeze", s.Do("Add", s.Do("Gather", s.Weights(words, size), s.Input("input_ids")), s.Do("Gather", s.Weights(40, size), s.Input("position_ids"))), []int{1})
	hidden := s.Do("Mul", s.Do("Sub", s.Do("Cast", graph.Of("to", 1), s.Input("attention_mask")), 1.0), 1e9)
	keys := s.Do("Concat", along, s.Input(pastPrefix+"0.key"), s.Do("MatMul", x, s.Weights(size, size)))
	values := s.Do("Concat", along, s.Input(pastPrefix+"0.value"), s.Do("MatMul", x, s.Weights(size, size)))
	weights := s.Do("Softmax", s.Do("Add", s.Do("MatMul", x, s.Do("Transpose", graph.Of("perm", []int{0, 1, 3, 2}), keys)), hidden))
	s.Outputs = []*graph.Value{s.Do("MatMul", s.Do("MatMul", weights, values), s.Weights(size, words)), keys, values}
	s.Outputs[0].Name, keys.Name, values.Name = "logits", "present.0.key", "present.0.value"
	ids, past := graph.Port{Type: tensor.Int64}, graph.Port{Type: tensor.Float32, Shape: []int{-1, 1, -1, size}}
	return ebbtest.Must(onnx.Encode(&graph.Model{Graph: &s.Graph, Inputs: []graph.Port{ids, ids, ids, past, past}}, 21))
}

func TestAFixedCacheWritesWhatAGrowingOneDoes(t *testing.T) {
	rt, _ := ebbtest.Open(t, ebb.MiB)
	model, text := ebbtest.Load(t, rt, tinyDecoder()), []int64{3, 41, 7}
	plan, err := generate(t.Context(), rt, model, text, 30, func(token int64) bool {
		text = append(text, token)
		return true
	})
	if peak := rt.Stats().Peak; err != nil || len(text) != 33 || peak > plan.Peak+16*ebb.KiB {
		t.Fatalf("%d tokens, a peak of %d, the plan %v and error %v", len(text), peak, plan, err)
	}
	s := rt.Scope(t.Context())
	defer s.Close()
	past := slices.Repeat([]*ebb.Tensor{ebb.Full[float32](s, 0, 1, 1, 0, 8)}, 2)
	for i, token := range text[:len(text)-1] {
		out := ebbtest.Must(model.Call(s, ebb.Full(s, token, 1, 1), ebb.Full(s, int64(i), 1, 1), ebb.Full[int64](s, 1, 1, i+1), past[0], past[1]))
		past = out[1:]
		if i >= 2 && ebbtest.Must(ebb.ToSlice[int64](s.ArgMax(out[0], -1)))[0] != text[i+1] {
			t.Fatalf("token %d of %v is wrong", i+1, text)
		}
	}
}

func TestTheTokenizerMergesInOrderOfRank(t *testing.T) {
	words := ebbtest.Must(loadTokenizer(ebbtest.Write(t, t.TempDir()+"/t", `{"decoder":{"type":"ByteLevel"},"model":{
		"vocab":{"a":0,"b":1,"Ġ":2,"Ċ":3,"bb":4,"ab":5,"Ġa":6,"Ã":7,"Ń":8},"merges":["b b",["Ġ","a"],"a b"]}}`)))
	if got, want := words.encode("abb  ab\ní"), []int64{0, 4, 2, 6, 1, 3, 7, 8}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
