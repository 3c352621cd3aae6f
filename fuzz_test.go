package ebb_test

import (
	"context"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func FuzzModel(f *testing.F) {
	f.Add(graphtest.Encode(runningSums()))
	f.Add(graphtest.Encode(counting(op.Ints(3), true, 9)))
	f.Fuzz(func(t *testing.T, file []byte) {
		rt := newRuntime(t, ebb.MiB, ebb.WithWait(0))
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond) // a loop may be endless
		defer cancel()
		model, err := rt.LoadFS(ctx, fstest.MapFS{"m": {Data: file}}, "m")
		if err != nil {
			return
		}
		s, inputs := rt.Scope(ctx), ebb.Inputs{}
		defer s.Close()
		for _, p := range model.Inputs() {
			inputs[p.Name] = ebb.Full[float32](s, 1, 2, 2)
		}
		if _, err := model.Run(s, inputs); err != nil && strings.Contains(err.Error(), "panic") {
			t.Error(err)
		}
	})
}
