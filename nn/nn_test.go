package nn_test

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
	"github.com/ebb/ebb/nn"
	"github.com/ebb/ebb/optim"
)

func floats(x *ebb.Tensor) []float32 { return ebbtest.Must(ebb.ToSlice[float32](x)) }

func noise(s *ebb.Scope, shape ...int) *ebb.Tensor {
	return ebb.FromSlice(s, tensor.As[float32](graphtest.Normal(rand.New(rand.NewPCG(1, 1)), 1, shape...).Data), shape...)
}

func newNet(t *testing.T, rt *ebb.Runtime, seed uint64) *nn.Net {
	net := nn.New(rt, seed)
	t.Cleanup(func() { ebbtest.Check(t, net.Close()) })
	return net
}

func lastStep(p nn.Pass, x *ebb.Tensor) *ebb.Tensor { return p.Index(x, 1, -1) }

// Each of these networks takes examples of the given shape, and scores three classes.
var networks = map[string]struct {
	shape []int
	build func(n *nn.Net) nn.Layer
}{
	"linear": {[]int{5}, func(n *nn.Net) nn.Layer {
		return nn.Sequential(n.Linear(5, 8), n.BatchNorm(8), nn.Tanh, n.Linear(8, 8), n.LayerNorm(8), nn.GELU, n.Linear(8, 3))
	}},
	"images": {[]int{2, 8, 8}, func(n *nn.Net) nn.Layer {
		return nn.Sequential(
			n.Conv(2, 4, 3, nn.Same(3, 1)), n.BatchNorm(4), nn.ReLU, nn.Residual(n.Conv(4, 4, 3, ebb.Window{Padding: []int{1}, Groups: 2}), nil),
			nn.Branches(1, nn.Sequential(nn.MaxPool(2, ebb.Window{}), nn.Flatten), nn.Sequential(nn.AveragePool(3, nn.Same(3, 2)), nn.GlobalAveragePool)),
			nn.Sigmoid, n.Linear(68, 3))
	}},
	"recurrent": {[]int{4, 5}, func(n *nn.Net) nn.Layer {
		return nn.Sequential(n.LSTM(5, 6).Layer, n.GRU(6, 7).Layer, lastStep, n.Linear(7, 3))
	}},
	"attention": {[]int{4, 8}, func(n *nn.Net) nn.Layer {
		return nn.Sequential(nn.Residual(n.Attention(8, 2, true), nil), n.Attention(8, 4, false), lastStep, n.Linear(8, 3))
	}},
	"embedding": {[]int{4, 9}, func(n *nn.Net) nn.Layer {
		tokens := func(p nn.Pass, x *ebb.Tensor) *ebb.Tensor { return p.ArgMax(x, -1) }
		return nn.Sequential(tokens, n.Embedding(9, 4), nn.Flatten, n.Linear(16, 3))
	}},
}

func TestEagerPlannedAndExportedNetworksAgree(t *testing.T) {
	for name, network := range networks {
		t.Run(name, func(t *testing.T) {
			rt, s := ebbtest.Open(t, 16*ebb.MiB)
			x, labels := noise(s, append([]int{6}, network.shape...)...), ebb.FromSlice(s, []int64{0, 1, 2, 2, 1, 0}, 6)
			eagerNet, net := newNet(t, rt, 1), newNet(t, rt, 1)
			eager, model := network.build(eagerNet), network.build(net)
			config := optim.Config{Method: optim.SGD{Momentum: 0.5}, Rate: 0.05}
			eagerOptimizer, optimizer := ebbtest.Must(optim.New(rt, eagerNet.Parameters(), config)), ebbtest.Must(optim.New(rt, net.Parameters(), config))
			defer eagerOptimizer.Close()
			defer optimizer.Close()
			var eagerLosses, losses []float32
			for objective := net.Objective(model, nn.CrossEntropy); len(losses) < 8; {
				loss := s.CrossEntropy(eager(nn.Pass{Scope: s, Training: true}, x), labels)
				eagerLosses = append(eagerLosses, floats(loss)...)
				ebbtest.Check(t, eagerOptimizer.Apply(s, ebbtest.Must(s.Grad(loss, eagerNet.Parameters()...))...))
				losses = append(losses, floats(ebbtest.Must(optimizer.Step(s, objective, x, labels))[0])...)
			}
			ebbtest.Near(t, "losses", losses, eagerLosses, 1e-4)
			if losses[7] >= losses[0] {
				t.Errorf("the losses are %v", losses)
			}

			var file bytes.Buffer
			ebbtest.Check(t, net.Export(&file, model, x))
			exported := ebbtest.Must(rt.LoadFS(t.Context(), fstest.MapFS{"m": {Data: file.Bytes()}}, "m"))
			other := noise(s, append([]int{2}, network.shape...)...)
			want := floats(eager(nn.Pass{Scope: s}, other))
			ebbtest.Near(t, "planned", floats(ebbtest.Must(net.Predictor(model).Call(s, other))[0]), want, 1e-4)
			ebbtest.Near(t, "exported", floats(ebbtest.Must(exported.Run(s, ebb.Inputs{"x": other}))["y"]), want, 1e-4)
		})
	}
}

func TestCausalAttentionAndRecurrenceSeeOnlyThePast(t *testing.T) {
	rt, s := ebbtest.Open(t, 16*ebb.MiB)
	net, p, x := newNet(t, rt, 1), nn.Pass{Scope: s}, noise(s, 1, 5, 4)
	attention := net.Attention(4, 2, true)
	ebbtest.Near(t, "attention", floats(attention(p, s.Slice(x, 1, 0, 3))), floats(attention(p, x))[:12], 1e-5)
	for _, r := range []*nn.Recurrent{net.LSTM(4, 4), net.GRU(4, 4)} {
		_, state := r.Continue(p, s.Slice(x, 1, 0, 3), nn.State{})
		rest, _ := r.Continue(p, s.Slice(x, 1, 3, 5), state)
		ebbtest.Near(t, "continued", floats(rest), floats(r.Layer(p, x))[12:], 1e-5)
	}
}

func TestInitializersFollowTheSeedAndTheFans(t *testing.T) {
	rt, _ := ebbtest.Open(t, 16*ebb.MiB)
	draw := func(seed uint64, init nn.Initializer) []float32 {
		return floats(newNet(t, rt, seed).Parameter("w", init, 100, 50, 2))
	}
	if !slices.Equal(draw(1, nn.He), draw(1, nn.He)) || slices.Equal(draw(1, nn.He), draw(2, nn.He)) {
		t.Error("the weights should follow from the seed")
	}
	for want, init := range map[float64]nn.Initializer{2.0 / 100: nn.He, 2.0 / 300: nn.Glorot, 9: nn.Normal(3), 3: nn.Uniform(3), 4: nn.Constant(2)} {
		var square float64
		for _, x := range draw(1, init) {
			square += float64(x*x) / 10000
		}
		if math.Abs(square/want-1) > 0.05 {
			t.Errorf("the mean square is %v, want %v", square, want)
		}
	}
}

func TestLossesPairEachResultWithItsOwnLabel(t *testing.T) {
	for name, c := range map[string]struct {
		loss nn.Loss
		want float32
	}{"squared": {nn.MeanSquaredError, 5}, "binary": {nn.BinaryCrossEntropy, (0.693147 + 3.048587) / 2}} {
		_, s := ebbtest.Open(t, ebb.MiB)
		column := func() *ebb.Tensor { return ebb.FromSlice(s, []float32{0, 3}, 2, 1).Move() }
		ebbtest.Near(t, name, floats(c.loss(s, column(), ebb.FromSlice(s, []int64{1, 0}, 2).Move())), []float32{c.want}, 1e-6)
		if err := c.loss(s, column(), ebb.FromSlice(s, []float32{1, 0}, 1, 2)).Err(); err == nil || !strings.Contains(err.Error(), "differ") {
			t.Errorf("%s: a row of labels for a column gives %v", name, err)
		}
		if err := c.loss(s, s.Reshape(column(), 3), ebb.FromSlice(s, []float32{1, 0}, 2)).Err(); err == nil || !strings.Contains(err.Error(), "Reshape") {
			t.Errorf("%s: failed results give %v", name, err)
		}
	}
}

func TestLossesAndMetrics(t *testing.T) {
	_, s := ebbtest.Open(t, ebb.MiB)
	scores, targets := ebb.FromSlice(s, []float32{0, 100, -2, 1}, 2, 2), ebb.FromSlice(s, []float32{1, 0, 0, 1}, 2, 2)
	ebbtest.Near(t, "binary", floats(nn.BinaryCrossEntropy(s, scores, targets)), []float32{(0.693147 + 100 + 0.126928 + 0.313262) / 4}, 1e-6)
	var mean nn.Mean
	ebbtest.Check(t, mean.Add(s, nn.Accuracy, scores, ebb.FromSlice(s, []int64{1, 0}, 2)))
	ebbtest.Check(t, mean.Add(s, nn.Accuracy, s.Slice(scores, 0, 0, 1), ebb.FromSlice(s, []int32{1}, 1)))
	if mean.Value() != 2.0/3 {
		t.Errorf("the accuracy is %v", mean.Value())
	}
	dropout := nn.Dropout(0.5)
	if ones := ebb.Full[float32](s, 1, 64); slices.Min(floats(dropout(nn.Pass{Scope: s, Training: true}, ones))) != 0 || dropout(nn.Pass{Scope: s}, ones) != ones {
		t.Error("dropout should act in training only")
	}
}

func TestAWrongShapeIsAnError(t *testing.T) {
	rt, s := ebbtest.Open(t, ebb.MiB)
	for name, network := range networks {
		net := newNet(t, rt, 1)
		model := network.build(net)
		_, err := net.Predictor(model).Call(s, noise(s, 2, 3))
		if eager := model(nn.Pass{Scope: s}, noise(s, 2, 3)).Err(); err == nil || eager == nil {
			t.Errorf("%s: got %v and %v", name, err, eager)
		}
		_ = s.Wait()
	}
}
