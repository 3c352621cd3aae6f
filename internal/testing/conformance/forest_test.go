package conformance

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/forest"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// A testForest has the lists of a TreeEnsembleRegressor with two targets and three features.
type testForest struct {
	trees, ids, features, yes, no, missing []int
	modes                                  []string
	thresholds                             []float32
	voteTrees, voteNodes, voteTargets      []int
	votes                                  []float32

	// predict adds each tree's votes for a row, without using the lists.
	predict []func(row, sums []float32)
}

var awkward = []float32{0, float32(math.Copysign(0, -1)), 1, -1, 1e-45, -2.5, float32(math.Inf(1)), float32(math.Inf(-1)), float32(math.NaN())}

func (f *testForest) grow(r *rand.Rand, tree, depth int) (id int, predict func(row, sums []float32)) {
	at, mode, feature, threshold, missing := len(f.ids), r.IntN(6), r.IntN(3), awkward[r.IntN(len(awkward))], r.IntN(2)
	id = at - slices.Index(append(f.trees, tree), tree)
	if tree%2 == 1 {
		id = 1000 - id // not by position
	}
	f.trees, f.ids, f.features, f.missing = append(f.trees, tree), append(f.ids, id), append(f.features, feature), append(f.missing, missing)
	f.yes, f.no, f.modes, f.thresholds = append(f.yes, 0), append(f.no, 0), append(f.modes, forest.Modes[mode]), append(f.thresholds, threshold)
	if depth == 0 || at > 1 && r.IntN(8) == 0 {
		target, vote := tree%2, r.Float32()-0.5
		if tree%3 == 0 {
			target = r.IntN(2)
		}
		f.modes[at] = "LEAF"
		f.voteTrees, f.voteNodes, f.voteTargets, f.votes = append(f.voteTrees, tree), append(f.voteNodes, id), append(f.voteTargets, target), append(f.votes, vote)
		return id, func(_, sums []float32) { sums[target] += vote }
	}
	yesID, yes := f.grow(r, tree, depth-1)
	noID, no := f.grow(r, tree, depth-1)
	f.yes[at], f.no[at] = yesID, noID
	return id, func(row, sums []float32) {
		x := row[feature]
		if []bool{x <= threshold, x < threshold, x >= threshold, x > threshold, x == threshold, x != threshold}[mode] || missing == 1 && math.IsNaN(float64(x)) {
			yes(row, sums)
		} else {
			no(row, sums)
		}
	}
}

func newTestForest(trees, depth int) *testForest {
	f, r := new(testForest), rand.New(rand.NewPCG(1, 2))
	for tree := range trees {
		_, predict := f.grow(r, tree, depth)
		f.predict = append(f.predict, predict)
	}
	return f
}

func (f *testForest) load(t *testing.T, rt *ebb.Runtime) (*ebb.Model, error) {
	g := &graph.Graph{}
	x := g.Input("x")
	x.Type = tensor.Float32
	g.Outputs = append(g.Outputs, g.Add("ai.onnx.ml.TreeEnsembleRegressor", graph.Of("n_targets", 2,
		"nodes_treeids", f.trees, "nodes_nodeids", f.ids, "nodes_featureids", f.features, "nodes_truenodeids", f.yes, "nodes_falsenodeids", f.no,
		"nodes_missing_value_tracks_true", f.missing, "nodes_modes", f.modes, "nodes_values", f.thresholds,
		"target_treeids", f.voteTrees, "target_nodeids", f.voteNodes, "target_ids", f.voteTargets, "target_weights", f.votes), x))
	return rt.LoadFS(t.Context(), graphtest.Files(g), graphtest.ModelFile)
}

func TestForestHasTheSameBitsInEveryBatchAndThreadCount(t *testing.T) {
	f := newTestForest(300, 7)
	var x, want []float32
	for i := range len(awkward) * len(awkward) * len(awkward) {
		row, sums := []float32{awkward[i%9], awkward[i/9%9], awkward[i/81]}, make([]float32, 2)
		for _, predict := range f.predict {
			predict(row, sums)
		}
		x, want = append(x, row...), append(want, sums...)
	}
	for _, threads := range []int{1, 3} {
		rt, s := ebbtest.Open(t, 16*ebb.MiB, ebb.WithThreads(threads))
		model := ebbtest.Must(f.load(t, rt))
		for _, rows := range []int{0, 1, 15, 16, 257, len(x) / 3} {
			outputs := ebbtest.Must(model.Run(s, ebb.Inputs{"x": ebb.FromSlice(s, x[len(x)-3*rows:], rows, 3)}))
			if got := ebbtest.Must(ebb.ToSlice[float32](outputs["y0"])); !slices.Equal(got, want[len(want)-2*rows:]) {
				t.Errorf("%d rows on %d threads differ from following the trees one by one", rows, threads)
			}
		}
		_, err := model.Run(s, ebb.Inputs{"x": ebb.FromSlice(s, x[:2], 1, 2)})
		ebbtest.Says(t, err, "its trees read feature 2")
	}
}

func TestMalformedForestsAreRefused(t *testing.T) {
	rt, _ := ebbtest.Open(t, 16*ebb.MiB)
	for words, damage := range map[string]func(f *testForest){
		"tree 0 has a cycle":                   func(f *testForest) { f.yes[1] = 0 },
		"refers to node 9999":                  func(f *testForest) { f.no[0] = 9999 },
		"has node 0 twice":                     func(f *testForest) { f.ids[1] = 0 },
		"nodes_featureids cannot hold -1":      func(f *testForest) { f.features[0] = -1 },
		"votes for target or class 2":          func(f *testForest) { f.voteTargets[3] = 2 },
		"a vote is for tree 7":                 func(f *testForest) { f.voteTrees[0] = 7 },
		"its list nodes_values has 1 elements": func(f *testForest) { f.thresholds = f.thresholds[:1] },
		"\"BRANCH\" in nodes_modes is not one": func(f *testForest) { f.modes[0] = "BRANCH" },
	} {
		f := newTestForest(2, 4)
		damage(f)
		_, err := f.load(t, rt)
		ebbtest.Says(t, err, words)
	}
}
