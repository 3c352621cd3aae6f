package text_test

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/text"
)

var labelled = []text.Example{{Text: words(1, 60), Class: 2}, {Text: "", Class: 0}, {Text: words(2, 9), Class: 1}, {Text: words(3, 5), Class: 2}}

func startClassifier(t *testing.T, folder string, budget int64, classes text.Classes) *tuning {
	t.Helper()
	return startTuning(t, budget, labelled, func(rt *ebb.Runtime) (*text.Trainable, error) {
		return text.LoadClassifier(t.Context(), rt, folder, classes)
	})
}

// classifierLoss returns the mean loss of the labelled examples, from the scores that the model in a folder gives.
func classifierLoss(t *testing.T, folder string, names []string) float32 {
	m, total := load(t, folder, ampleBudget), 0.0
	for _, e := range labelled {
		labels := ebbtest.Must(m.Classify(t.Context(), []string{e.Text}))[0].Labels
		total -= math.Log(float64(labels[slices.IndexFunc(labels, func(l text.Label) bool { return l.Name == names[e.Class] })].Score))
	}
	return float32(total / float64(len(labelled)))
}

func TestAnEncoderOfEachFamilyBecomesAClassifier(t *testing.T) {
	classes := text.Classes{Names: []string{"ebb", "flood", "slack"}}
	for i, family := range families {
		t.Run(family, func(t *testing.T) {
			f := newFixture(t, family, noHead, 24)
			f.configure(map[string]any{"classifier_pooling": "mean"})
			f.save([]tensor.DType{tensor.Float32, tensor.BFloat16}[i%2], 1)
			u := startClassifier(t, f.folder, ampleBudget, classes)
			losses := u.train(4, 0.2)
			tight := startClassifier(t, f.folder, u.rt.Stats().Peak*9/10, classes)
			if got := tight.train(4, 0.2); !slices.Equal(got, losses) {
				t.Errorf("the losses are %v, and with ample memory %v", got, losses)
			}
			u.checkGradient(2e-3)
			ebbtest.Near(t, "the saved model's loss", []float32{classifierLoss(t, u.save(), classes.Names)}, []float32{u.evaluate()}, 1e-5)
			if u.evaluate() >= losses[0] {
				t.Errorf("the loss went from %v to %v", losses[0], u.evaluate())
			}
		})
	}
}

func TestABatchThatFindsNoMemoryWaitsOnceAndKeepsNothing(t *testing.T) {
	rt, other := ebbtest.Open(t, 1024*pages.Size, ebb.WithWait(time.Millisecond))
	m := ebbtest.Must(text.LoadClassifier(t.Context(), rt, newFixture(t, "bert", noHead, 8).folder, text.Classes{Names: []string{"a", "b", "c"}}))
	examples := slices.Repeat([]text.Encoded{{Tokens: []int32{1}}}, int(pages.Size))
	// Three inputs take four pages each, so the batch has made some of its tensors when it runs out.
	filler := ebb.Full[uint8](other, 0, int(rt.Stats().Budget-rt.Stats().Used-6*pages.Size))
	ebbtest.Check(t, filler.Err())
	s, before := rt.Scope(t.Context()), rt.Stats()
	_, _, err := m.Batch(s, examples, text.BatchOptions{})
	ebbtest.Check(t, s.Wait())
	if after := rt.Stats(); !errors.Is(err, ebb.ErrBusy) || errors.Is(err, text.ErrInput) || after.Delays != before.Delays+1 || after.Used != before.Used {
		t.Errorf("got the error %v after %d waits, with %d more bytes in use", err, after.Delays-before.Delays, after.Used-before.Used)
	}
	ebbtest.Check(t, s.Close())
}

func TestAClassifierKeepsAHeadThatIsForItsClasses(t *testing.T) {
	f := newFixture(t, "bert", textHead, 24, "Slack", "Ebb", "Flood")
	for names, labels := range map[string]string{"ebb flood slack": "Ebb Flood Slack", "0 1 2": "Slack Ebb Flood", "high low slack": "", "a b c d": ""} {
		u := startClassifier(t, f.folder, ampleBudget, text.Classes{Names: strings.Fields(names)})
		if labels == "" {
			if added := u.NewWeights(); !slices.Equal(added, []string{"classifier.weight", "classifier.bias"}) {
				t.Errorf("%s: the new weights are %q", names, added)
			}
			continue
		}
		ebbtest.Near(t, names, []float32{u.evaluate()}, []float32{classifierLoss(t, f.folder, strings.Fields(labels))}, 1e-5)
	}
}

func TestFrozenWeightsOfAClassifierAreSavedToo(t *testing.T) {
	f := newFixture(t, "modernbert", noHead, 24)
	f.save(tensor.Float16, 1)
	classes := text.Classes{Names: []string{"a", "b", "c"}, Tuning: text.Tuning{Dropout: new(0.1)}}
	classes.Frozen = func(name string) bool { return !strings.HasPrefix(name, "model.layers.0.attn.") }
	u := startClassifier(t, f.folder, ampleBudget, classes)
	want := []string{"model.layers.0.attn.Wqkv.weight", "model.layers.0.attn.Wo.weight", "head.dense.weight", "head.norm.weight", "classifier.weight", "classifier.bias"}
	if _, names := u.Parameters(); !slices.Equal(names, want) {
		t.Errorf("it trains %q", names)
	}
	if u.evaluate() == u.train(2, 0.1)[0] {
		t.Error("dropout changes nothing")
	}
	ebbtest.Near(t, "the saved model's loss", []float32{classifierLoss(t, u.save(), classes.Names)}, []float32{u.evaluate()}, 1e-5)
}
