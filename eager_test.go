package ebb_test

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func floats(s *ebb.Scope, shape []int, values ...float32) *ebb.Tensor {
	return ebb.FromSlice(s, values, shape...)
}

func TestEagerOperations(t *testing.T) {
	s := newScope(t, newRuntime(t, ebb.MiB))
	matrix, row := []int{2, 3}, []int{3}
	x, y, two := floats(s, matrix, 1, -2, 3, -4, 5, -6), floats(s, row, 1, 2, 4), ebb.Full[float32](s, 2)
	image := floats(s, []int{1, 1, 3, 3}, 1, 2, 3, 4, 5, 6, 7, 8, 9)
	ones := ebb.Full[float32](s, 1, 1, 1, 2, 2)
	for name, c := range map[string]struct {
		got   *ebb.Tensor
		shape []int
		want  []float32
	}{
		"Add":              {s.Add(x, y), matrix, []float32{2, 0, 7, -3, 7, -2}},
		"Sub":              {s.Sub(y, x), matrix, []float32{0, 4, 1, 5, -3, 10}},
		"Mul":              {s.Mul(x, two), matrix, []float32{2, -4, 6, -8, 10, -12}},
		"Div":              {s.Div(two, y), row, []float32{2, 1, 0.5}},
		"Pow":              {s.Pow(two, y), row, []float32{2, 4, 16}},
		"Maximum":          {s.Maximum(y, two), row, []float32{2, 2, 4}},
		"Minimum":          {s.Minimum(y, two), row, []float32{1, 2, 2}},
		"Equal":            {s.Cast(s.Equal(y, two), ebb.Float32), row, []float32{0, 1, 0}},
		"Less":             {s.Where(s.Less(y, two), two, y), row, []float32{2, 2, 4}},
		"Greater":          {s.Where(s.Greater(y, two), two, y), row, []float32{1, 2, 2}},
		"Neg":              {s.Neg(y), row, []float32{-1, -2, -4}},
		"Abs":              {s.Abs(x), matrix, []float32{1, 2, 3, 4, 5, 6}},
		"Sqrt":             {s.Sqrt(y), row, []float32{1, math.Sqrt2, 2}},
		"Exp":              {s.Exp(two), []int{}, []float32{math.E * math.E}},
		"Log":              {s.Log(y), row, []float32{0, math.Ln2, 2 * math.Ln2}},
		"Tanh":             {s.Tanh(two), []int{}, []float32{0.96403}},
		"Sigmoid":          {s.Sigmoid(two), []int{}, []float32{0.8808}},
		"Gelu":             {s.Gelu(two), []int{}, []float32{1.9545}},
		"Relu":             {s.Relu(x), matrix, []float32{1, 0, 3, 0, 5, 0}},
		"MatMul":           {s.MatMul(x, s.Transpose(x)), []int{2, 2}, []float32{14, -32, -32, 77}},
		"broadcast MatMul": {s.MatMul(x, s.Broadcast(s.Reshape(y, 3, 1), 3, 2)), []int{2, 2}, []float32{9, 9, -18, -18}},
		"vector":           {s.MatMul(x, y), []int{2}, []float32{9, -18}},
		"Sum":              {s.Sum(x), []int{}, []float32{-3}},
		"Mean":             {s.Mean(x, 0), row, []float32{-1.5, 1.5, -1.5}},
		"Max":              {s.Max(x, -1), []int{2}, []float32{3, 5}},
		"Min":              {s.Min(x, 1), []int{2}, []float32{-2, -6}},
		"ArgMax":           {s.Cast(s.ArgMax(x, 1), ebb.Float32), []int{2}, []float32{2, 1}},
		"Softmax":          {s.Softmax(s.Log(y), 0), row, []float32{1. / 7, 2. / 7, 4. / 7}},
		"Reshape":          {s.Reshape(s.Transpose(x), -1), []int{6}, []float32{1, -4, -2, 5, 3, -6}},
		"Broadcast":        {s.Broadcast(y, 2, 3), matrix, []float32{1, 2, 4, 1, 2, 4}},
		"Slice":            {s.Slice(x, 1, -2, 99), []int{2, 2}, []float32{-2, 3, 5, -6}},
		"empty":            {s.Relu(s.Slice(x, 0, 1, 1)), []int{0, 3}, []float32{}},
		"Index":            {s.Index(s.Index(x, 1, -1), 0, 1), []int{}, []float32{-6}},
		"Gather":           {s.Gather(y, 0, ebb.FromSlice(s, []int32{2, 2, 0}, 3)), row, []float32{4, 4, 1}},
		"Concat":           {s.Concat(0, y, s.Index(x, 0, 1), y), []int{9}, []float32{1, 2, 4, -4, 5, -6, 1, 2, 4}},
		"Clone":            {s.Clone(s.Index(x, 1, 0)), []int{2}, []float32{1, -4}},
		"Conv":             {s.Conv(image, ones, nil, ebb.Window{}), []int{1, 1, 2, 2}, []float32{12, 16, 24, 28}},
		"padded Conv":      {s.Conv(image, ones, s.Reshape(two, 1), ebb.Window{Stride: []int{2}, Padding: []int{1}}), []int{1, 1, 2, 2}, []float32{3, 7, 13, 30}},
		"MaxPool":          {s.MaxPool(image, []int{2}, ebb.Window{}), []int{1, 1, 2, 2}, []float32{5, 6, 8, 9}},
		"AveragePool":      {s.AveragePool(image, []int{3, 1}, ebb.Window{}), []int{1, 1, 1, 3}, []float32{4, 5, 6}},
	} {
		t.Run(name, func(t *testing.T) { expect(t, c.got, c.shape, c.want...) })
	}
}

func TestBadCallsNameTheirCause(t *testing.T) {
	rt := newRuntime(t, ebb.MiB)
	s := newScope(t, rt)
	x := ebb.Full[float32](s, 1, 2, 3)
	for words, bad := range map[[2]string]*ebb.Tensor{
		{"Add at eager_test.go:", "do not broadcast"}: s.Add(x, s.Transpose(x)),
		{"Mul", "float32 and int64"}:                  s.Mul(x, ebb.Full[int64](s, 1)),
		{"Reshape", "cannot become"}:                  s.Reshape(x, 4),
		{"Sum", "axis 2"}:                             s.Sum(x, 2),
		{"Index", "index 3"}:                          s.Index(x, 1, 3),
		{"Relu", "nil"}:                               s.Relu(nil),
		{"Concat", "nothing"}:                         s.Concat(0),
		{"Conv", "shape [2,3]"}:                       s.Conv(x, x, nil, ebb.Window{}),
		{"FromSlice", "2 elements"}:                   ebb.FromSlice(s, []int8{1, 2}, 3),
		{"Full", "negative"}:                          ebb.Full(s, true, -1),
		{"Full", "too small"}:                         ebb.Full(s, 1.0, 1<<30),
		{"Make", "my reason"}:                         s.Make(ebb.Int8, nil, func([]byte) error { return errors.New("my reason") }),
		{"Gather", "index 7"}:                         s.Gather(x, 0, ebb.Full[int64](s, 7)),
		{"Div", "zero"}:                               s.Div(ebb.Full[int64](s, 1), ebb.Full[int64](s, 0)),
		{"Neg", "another runtime"}:                    s.Neg(ebb.Full[float32](newScope(t, newRuntime(t, ebb.MiB)), 1)),
	} {
		expectError(t, s.Neg(bad).Err(), words[:]...)
	}
	_, err := ebb.ToSlice[int32](x)
	expectError(t, err, "float32[2,3]", "int32")
	expect[float32](t, s.Sum(x), []int{}, 6)
}

func TestAQueuedErrorReachesItsDependentsAndNothingElse(t *testing.T) {
	rt := newRuntime(t, 16*ebb.MiB)
	s, other := rt.Scope(t.Context()), newScope(t, rt)
	x := ebb.Full[float32](s, 1, 1<<18)
	bad := s.Gather(x, 0, ebb.Full[int64](s, 1<<20, 1<<17))
	dependent, unrelated := other.Sum(s.Relu(bad)), s.Sum(x)
	expect[float32](t, unrelated, []int{}, 1<<18)
	for range 2 {
		expectError(t, dependent.Err(), "Gather at eager_test.go:", "out of range")
	}
	if err := s.Wait(); err != nil {
		t.Errorf("an error that was seen came again: %v", err)
	}
	s.Reshape(x, 5)
	expectError(t, s.Close(), "Reshape at eager_test.go:")
}

func TestUseAfterReleaseIsAnError(t *testing.T) {
	rt := newRuntime(t, ebb.MiB)
	s, short := newScope(t, rt), rt.Scope(t.Context())
	released, moved, outlived := ebb.Full[int32](s, 1), ebb.Full[int32](s, 2), ebb.Full[int32](short, 3)
	released.Release()
	released.Release()
	expect[int32](t, s.Add(moved.Move(), moved), []int{}, 4)
	kept := outlived.Keep()
	defer kept.Release()
	if err := short.Close(); err != nil {
		t.Fatal(err)
	}
	for _, x := range []*ebb.Tensor{released, moved, outlived} {
		expectIs(t, x.Err(), ebb.ErrReleased)
		expectIs(t, s.Neg(x).Err(), ebb.ErrReleased)
	}
	expectIs(t, short.Neg(kept).Err(), ebb.ErrClosed)
	expect[int32](t, kept, []int{}, 3)
}

func TestViewsKeepTheirStorageAndForbidOverwriting(t *testing.T) {
	rt := newRuntime(t, ebb.MiB)
	s := newScope(t, rt)
	base := floats(s, []int{2, 2}, 1, 2, 3, 4)
	column := s.Index(base, 1, 1)
	negated := s.Neg(base.Move())
	expect[float32](t, column, []int{2}, 2, 4)
	expect[float32](t, negated, []int{2, 2}, -1, -2, -3, -4)
	err := ebb.View(negated, func(open []float32) error {
		expect[float32](t, s.Abs(negated.Move()), []int{2, 2}, 1, 2, 3, 4)
		if open[3] != -4 {
			t.Errorf("an open view changed to %v", open)
		}
		return nil
	})
	if err != nil {
		t.Error(err)
	}
	before := rt.Stats().Blocks
	column.Release()
	if rt.Stats().Blocks != before-1 {
		t.Errorf("releasing the last view left %d of %d blocks", rt.Stats().Blocks, before)
	}
}

func TestCopyToIsOrderedWithReaders(t *testing.T) {
	s := newScope(t, newRuntime(t, ebb.MiB))
	x := floats(s, []int{4}, 1, 2, 3, 4)
	before := s.Sum(x)
	if err := errors.Join(s.CopyTo(s.Slice(x, 0, 1, 4), s.Slice(x, 0, 0, 3)), s.CopyTo(s.Index(x, 0, 0), before)); err != nil {
		t.Fatal(err)
	}
	expect[float32](t, x, []int{4}, 10, 1, 2, 3)
	expectError(t, s.CopyTo(before, x), "does not fit")
	expectError(t, s.CopyTo(s.Broadcast(before, 4), x), "broadcast")
}

func TestBorrowedMemoryIsNeitherChargedNorOverwritten(t *testing.T) {
	rt := newRuntime(t, ebb.MiB)
	s, mine := newScope(t, rt), slices.Repeat([]float32{-1}, ebb.MiB)
	x := ebb.Borrow(s, mine, len(mine))
	expect[float32](t, s.Sum(x), []int{}, -ebb.MiB)
	expect[float32](t, s.Neg(ebb.Borrow(s, mine[:2], 2).Move()), []int{2}, 1, 1)
	if err := errors.Join(s.CopyTo(s.Index(x, 0, 5), ebb.Full[float32](s, 7)), s.Wait()); err != nil || mine[0] != -1 || mine[5] != 7 {
		t.Errorf("the slice starts %v, with error %v", mine[:6], err)
	}
}

func TestSharedMemoryIsChargedAndSeenThroughItsFile(t *testing.T) {
	file, rt := filepath.Join(t.TempDir(), "shared"), newRuntime(t, ebb.MiB)
	s, other := newScope(t, rt), newScope(t, newRuntime(t, ebb.MiB))
	x := s.Shared(file, ebb.Int32, 2)
	if rt.Stats().Used == 0 {
		t.Error("the mapping is not charged")
	}
	if err := errors.Join(s.CopyTo(x, ebb.FromSlice(s, []int32{4, 5}, 2).Move()), s.Wait()); err != nil {
		t.Fatal(err)
	}
	expect[int32](t, other.Shared(file, ebb.Int32, 2), []int{2}, 4, 5)
	expectError(t, other.Shared(file, ebb.Int32, 3).Err(), "8 bytes")
	x.Release()
	if rt.Stats().Used != 0 || !slices.Equal(must(os.ReadFile(file)), tensor.Raw([]int32{4, 5})) {
		t.Errorf("after the release %d bytes are used, or the file lost its contents", rt.Stats().Used)
	}
}
