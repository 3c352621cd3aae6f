package text_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/pages"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
	"github.com/ebb/ebb/text"
	"github.com/ebb/ebb/tokenizer"
)

func TestEachFamilyMatchesTheReference(t *testing.T) {
	texts := mixedTexts(5)
	for _, family := range families {
		t.Run(family, func(t *testing.T) {
			f := newFixture(t, family, noHead, 24)
			m := f.load()
			for i, e := range ebbtest.Must(m.Embed(t.Context(), texts)) {
				ebbtest.Near(t, fmt.Sprint("vector ", i), e.Vector, f.expect(m, texts[i]), 2e-5)
			}

			f = newFixture(t, family, textHead, 24, "relevance")
			m = f.load()
			for _, r := range ebbtest.Must(m.Rerank(t.Context(), "a b", texts[2:])) {
				pair := ebbtest.Must(m.Tokenizer().EncodePair("a b", texts[2+r.Index], tokenizer.Options{}))
				ebbtest.Near(t, "logit", []float32{r.Logit}, f.reference(pair.IDs, pair.TypeIDs), 2e-5)
			}

			f = newFixture(t, family, tokenHead, 24, "B-X", "B-Y", "B-Z") // so each token is an entity
			m = f.load()
			for i, tagging := range ebbtest.Must(m.Entities(t.Context(), texts[2:])) {
				logits, tokens := f.expect(m, texts[2+i]), strings.Fields(texts[2+i])
				if len(tagging.Entities) != len(tokens) {
					t.Fatalf("%d entities for %d tokens", len(tagging.Entities), len(tokens))
				}
				for j, e := range tagging.Entities {
					row := logits[3*(j+1):][:3]
					if want := f.labels[slices.Index(row, slices.Max(row))]; "B-"+e.Label != want || e.Text != tokens[j] {
						t.Errorf("got %v, want %s for %q", e, want, tokens[j])
					}
				}
			}
		})
	}
}

func TestShardsOfNarrowWeights(t *testing.T) {
	for i, family := range []string{"bert", "mpnet", "modernbert", "modernbert"} {
		f := newFixture(t, family, noHead, 24)
		f.save([]tensor.DType{tensor.Float16, tensor.BFloat16}[i%2], 3)
		m, s := f.load(), words(i, 30)
		ebbtest.Near(t, family, embedOne(t, m, s).Vector, f.expect(m, s), 2e-5)
	}
}

func TestBitsDependOnNeitherTheBatchNorTheBudget(t *testing.T) {
	if testing.Short() {
		t.Skip("it makes many plans")
	}
	texts := mixedTexts(40)
	for i, family := range []string{"bert", "mpnet", "modernbert"} {
		f := newFixture(t, family, noHead, 96)
		f.modules(map[string]any{"pooling_mode": []string{"cls", "mean", "max"}[i]})
		f.save([]tensor.DType{tensor.Float32, tensor.BFloat16, tensor.Float32}[i], 1)
		ample := f.load()
		var alone []text.Embedding
		for _, s := range texts {
			alone = append(alone, embedOne(t, ample, s))
		}
		least := ebbtest.Must(ample.MinBudget(t.Context()))
		for _, m := range []*text.Model{ample, load(t, f.folder, least), load(t, f.folder, 2*least)} {
			for j, e := range ebbtest.Must(m.Embed(t.Context(), texts)) {
				if !slices.Equal(e.Vector, alone[j].Vector) {
					t.Fatalf("%s: text %d differs from what it is alone", family, j)
				}
			}
		}
		_, err := load(t, f.folder, least/2).Embed(t.Context(), texts)
		if !errors.Is(err, ebb.ErrTooLarge) {
			t.Errorf("%s: half of the minimum budget gives %v", family, err)
		}
	}
}

func TestEveryBudgetThatIsTooSmallIsRefusedAsSuch(t *testing.T) {
	folder := newFixture(t, "bert", noHead, 8).folder
	for budget := pages.Size; ; budget += pages.Size {
		rt, _ := ebbtest.Open(t, budget)
		m, err := text.Load(t.Context(), rt, folder)
		if err == nil {
			_, err = m.Embed(t.Context(), []string{words(1, 20)})
		}
		if err == nil {
			return
		}
		if !errors.Is(err, ebb.ErrTooLarge) {
			t.Fatalf("in %d bytes: got the error %v", budget, err)
		}
	}
}

func TestATextWaitsOnlyOnceForAFullBudget(t *testing.T) {
	rt, s := ebbtest.Open(t, 1<<20, ebb.WithWait(time.Millisecond))
	m := ebbtest.Must(text.Load(t.Context(), rt, newFixture(t, "bert", noHead, 8).folder))
	ebbtest.Check(t, ebb.Full[uint8](s, 0, int(rt.Stats().Budget-m.ResidentBytes())).Err())
	_, err := m.Embed(t.Context(), []string{words(1, 20)})
	if waits := rt.Stats().Delays; !errors.Is(err, ebb.ErrBusy) || waits != 1 {
		t.Errorf("got the error %v after %d waits", err, waits)
	}
}

func TestWhatCannotRunIsRefusedByName(t *testing.T) {
	rt, _ := ebbtest.Open(t, 64<<20)
	refused := func(f *fixture, words string) {
		t.Helper()
		_, err := text.Load(t.Context(), rt, f.folder)
		ebbtest.Says(t, err, words)
	}
	bert, modern := newFixture(t, "bert", noHead, 8), newFixture(t, "modernbert", noHead, 8)
	for _, c := range []struct {
		f       *fixture
		setting string
		value   any
		words   string
	}{
		{bert, "model_type", "deberta", `"deberta" is not one of`},
		{bert, "position_embedding_type", "alibi", `position_embedding_type "alibi"`},
		{bert, "hidden_act", "mish", `"mish"`},
		{bert, "is_decoder", true, "is_decoder"},
		{bert, "num_attention_heads", 0, "0 heads"},
		{bert, "num_hidden_layers", 1 << 30, `"encoder.layer.2.attention.self.query.weight" is missing`},
		{bert, "intermediate_size", 1 << 30, "has shape [16,8]"},
		{bert, "hidden_size", "wide", "hidden_size"},
		{bert, "architectures", []string{"BertForSequenceClassification"}, "pooler.dense.weight"},
		{modern, "rope_scaling", map[string]any{"type": "yarn"}, "rope_scaling"},
		{modern, "layer_types", []string{"full_attention"}, "1 layer_types for 2 layers"},
		{modern, "hidden_size", 1 << 30, "has shape"},
	} {
		c.f.configure(map[string]any{c.setting: c.value})
		refused(c.f, c.words)
	}
	bert.configure(nil)
	bert.modules(map[string]any{"pooling_mode": "median"})
	refused(bert, `pooling_mode "median"`)
	bert.modules(map[string]any{}, "LSTM")
	refused(bert, "models.LSTM")
	bert.modules(map[string]any{})
	weights := filepath.Join(bert.folder, "model.safetensors")
	ebbtest.Check(t, os.Truncate(weights, ebbtest.Must(os.Stat(weights)).Size()-1))
	refused(bert, "cut short")
	ebbtest.Check(t, os.Remove(weights))
	refused(bert, "no model.safetensors")
	bert.write("model.safetensors.index.json", `{"weight_map": {"a": "gone.safetensors"}}`)
	refused(bert, `"gone.safetensors" is missing`)
}

func TestAnotherFamilyRunsFromItsONNXFile(t *testing.T) {
	f := newFixture(t, "bert", noHead, 8)
	f.configure(map[string]any{"model_type": "other", "hidden_size": 2})
	// Each token's vector is its id and the number of tokens that the mask shows.
	g := ebbtest.Must(graphtest.Parse(`input input_ids int64[1,1]
		input attention_mask int64[1,1]
		count = Expand(ReduceSum(attention_mask), Shape(input_ids))
		return Cast(Concat(Unsqueeze(input_ids, [2]), Unsqueeze(count, [2]), axis=2), to=1)`))
	f.write("onnx/model.onnx", graphtest.Encode(g))
	for _, path := range []string{f.folder, filepath.Join(f.folder, "onnx/model.onnx")} {
		got := ebbtest.Must(load(t, path, 64<<20).Embed(t.Context(), []string{"a b c", "", strings.Repeat("a ", 500)}))
		ebbtest.Near(t, path, slices.Concat(got[0].Vector, got[1].Vector, got[2].Vector), []float32{32.0 / 5, 5, 1, 2, (148*9 + 2) / 150.0, 150}, 1e-6)
	}
}
