package run

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/ebb/ebb/internal/ir/tensor"
)

// A call refers to its tensors from before its instruction starts until after it has ended.
func TestCloseWaitsForACallThatStillRefersToATensor(t *testing.T) {
	for name, create := range map[string]func(*Scope) *Tensor{
		"pool": func(s *Scope) *Tensor { return Full[float32](s, 1, 100) },
		"external": func(s *Scope) *Tensor {
			return s.external("test", tensor.Float32, []int{100}, func(int) ([]byte, func(), error) { return make([]byte, 400), func() {}, nil })
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var config Config
				config.Budget = 1 << 20
				rt, err := New(config)
				if err != nil {
					t.Fatal(err)
				}
				x, operands := create(rt.Scope(t.Context())), make([]operand, 1)
				if err := errors.Join(x.Err(), rt.take("test", operands, x)); err != nil {
					t.Fatal(err)
				}
				usedAfterClose := make(chan int64, 1)
				go func() {
					_, _ = rt.Close() // it reports x
					usedAfterClose <- rt.Pool.Stats().Used
				}()
				synctest.Wait()
				giveBack(operands)
				if used := <-usedAfterClose; used != 0 {
					t.Errorf("Close returned with %d bytes in use", used)
				}
			})
		})
	}
}

// Close can come between two steps of a gradient, and release what the second has saved.
func TestAGradientThatCloseInterruptsSaysSo(t *testing.T) {
	var config Config
	config.Budget = 1 << 20
	rt, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	s := rt.Scope(t.Context())
	saved := Full[float32](s, 1, 100)
	_, _ = rt.Close() // it reports the tensor
	if _, err := s.backward(&record{saved: []*handle{saved.handle}}, nil, false); !errors.Is(err, ErrClosed) {
		t.Errorf("got the error %v", err)
	}
}
