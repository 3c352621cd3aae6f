package nn_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/nn"
	"github.com/ebb/ebb/optim"
)

func TestRecurrentLayersTrainToTheSameBitsInEveryBudget(t *testing.T) {
	// train returns the parameters after one step, and the memory that it took.
	train := func(budget int64) (parameters []float32, peak int64, err error) {
		rt, s := ebbtest.Open(t, budget)
		net := newNet(t, rt, 1)
		model := nn.Sequential(net.LSTM(5, 16).Layer, net.GRU(16, 16).Layer, net.LSTM(16, 16).Layer, net.GRU(16, 16).Layer, lastStep, net.Linear(16, 3))
		optimizer := ebbtest.Must(optim.New(rt, net.Parameters(), optim.Config{Rate: 0.1}))
		defer optimizer.Close()
		if _, err := optimizer.Step(s, net.Objective(model, nn.CrossEntropy), noise(s, 2, 1000, 5), ebb.FromSlice(s, []int64{0, 2}, 2)); err != nil {
			return nil, 0, err
		}
		for _, p := range net.Parameters() {
			parameters = append(parameters, floats(p)...)
		}
		return parameters, rt.Stats().Peak, nil
	}
	want, peak, err := train(64 * ebb.MiB)
	ebbtest.Check(t, err)
	for budget := peak * 3 / 4; ; budget = budget * 7 / 8 {
		got, _, err := train(budget)
		if errors.Is(err, ebb.ErrOutOfMemory) && budget < peak*3/4 {
			return
		}
		ebbtest.Check(t, err)
		if !slices.Equal(got, want) {
			t.Errorf("the parameters differ in %d bytes, where the fastest plan takes %d", budget, peak)
		}
	}
}
