// Package ebb runs neural networks inside a memory budget that holds.
//
// A [Runtime] owns one budget, which all its models and tensors share. A [Scope] owns the
// tensors that are made through it, and frees them when it closes:
//
//	rt, err := ebb.New(ebb.WithBudget(256 * ebb.MiB))
//	defer rt.Close()
//	model, err := rt.Load(ctx, "resnet50.onnx")
//	defer model.Close()
//
//	s := rt.Scope(ctx)
//	defer s.Close()
//	out, err := model.Run(s, ebb.Inputs{"image": ebb.FromSlice(s, pixels, 1, 3, 224, 224)})
//	scores, err := ebb.ToSlice[float32](s.Softmax(out["output"].Move(), -1))
//
// Operations on tensors are queued, and return at once. An error is carried by their result,
// and by everything computed from that, to whoever reads it.
//
// Work that fits the budget but not right now waits its turn, and fails with [ErrBusy]
// if the wait is too long. Work that could never fit fails at once with [ErrTooLarge].
//
// Everything here is safe for concurrent use.
package ebb
