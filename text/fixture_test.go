package text_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/safetensors"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/text"
)

const (
	heads, layers, positions, window = 4, 2, 152, 12
	maxTokens                        = positions - 2

	noHead, textHead, tokenHead = "Model", "ForSequenceClassification", "ForTokenClassification"
)

var (
	families   = []string{"bert", "distilbert", "roberta", "xlm-roberta", "mpnet", "modernbert"}
	vocabulary = strings.Fields("[CLS] [PAD] [SEP] [UNK] [ ] sep : query a b c d e f g h é 日")
)

// A fixture is a small seeded model in a folder.
type fixture struct {
	t                    *testing.T
	folder               string
	family, head, prefix string
	hidden               int
	labels               []string
	random               *rand.Rand
	weights              map[string][]float64
	shapes               map[string]tensor.Shape
}

func newFixture(t *testing.T, family, head string, hidden int, labels ...string) *fixture {
	f := &fixture{
		t: t, folder: t.TempDir(), family: family, head: head, hidden: hidden, labels: labels,
		random: rand.New(rand.NewPCG(1, 2)), weights: map[string][]float64{}, shapes: map[string]tensor.Shape{},
	}
	if head != noHead {
		f.prefix = strings.NewReplacer("xlm-", "", "modernbert", "model").Replace(family) + "."
	}
	f.reference([]int32{0}, []int32{0})
	f.configure(nil)
	f.save(tensor.Float32, 1)
	f.write("vocab.txt", strings.Join(vocabulary, "\n"))
	f.write("tokenizer_config.json", map[string]any{"model_max_length": maxTokens, "strip_accents": false, "tokenizer_class": "BertTokenizer"})
	return f
}

// weight returns a weight, and makes it first if need be. Both 16-bit types hold its elements exactly.
func (f *fixture) weight(name string, shape ...int) []float64 {
	if f.weights[name] == nil {
		f.shapes[name] = shape
		for range f.shapes[name].Len() {
			x := math.Round(f.random.NormFloat64()*256/math.Sqrt(float64(f.hidden))) / 256
			if len(shape) == 1 && strings.HasSuffix(name, "weight") {
				x = 1 + math.Round(x*64)/64
			}
			f.weights[name] = append(f.weights[name], x)
		}
	}
	return f.weights[name]
}

// write writes a string or bytes as they are, and anything else as JSON.
func (f *fixture) write(name string, content any) {
	file := filepath.Join(f.folder, name)
	ebbtest.Check(f.t, os.MkdirAll(filepath.Dir(file), 0o777))
	switch content := content.(type) {
	case string:
		ebbtest.Write(f.t, file, content)
	case []byte:
		ebbtest.Write(f.t, file, content)
	default:
		ebbtest.Write(f.t, file, ebbtest.Must(json.Marshal(content)))
	}
}

func (f *fixture) configure(changes map[string]any) {
	config := map[string]any{
		"model_type": f.family, "architectures": []string{"Some" + f.head}, "vocab_size": len(vocabulary), "max_position_embeddings": positions,
		"id2label": maps.Collect(slices.All(f.labels)), "pad_token_id": 1, "norm_eps": 1e-12, "local_attention": window,
	}
	sizes := map[string]any{"hidden_size": f.hidden, "num_hidden_layers": layers, "num_attention_heads": heads, "intermediate_size": 2 * f.hidden}
	if f.family == "distilbert" {
		sizes = map[string]any{"dim": f.hidden, "n_layers": layers, "n_heads": heads, "hidden_dim": 2 * f.hidden}
	}
	maps.Copy(config, sizes)
	maps.Copy(config, changes)
	f.write("config.json", config)
}

func (f *fixture) writeWeights(file string, t tensor.DType, names []string) {
	header, elements := safetensors.Header{Tensors: map[string]safetensors.Entry{}}, []byte(nil)
	for _, name := range names {
		ebbtest.Check(f.t, header.Add(name, t, f.shapes[name]))
		elements = append(elements, tensor.Vector(f.weights[name]...).To(t).Data...)
	}
	var start bytes.Buffer
	ebbtest.Check(f.t, header.Write(&start))
	f.write(file, append(start.Bytes(), elements...))
}

func (f *fixture) save(t tensor.DType, shards int) {
	names := slices.Sorted(maps.Keys(f.weights))
	if shards == 1 {
		f.writeWeights(safetensors.SingleFile, t, names)
		return
	}
	ebbtest.Check(f.t, os.Remove(filepath.Join(f.folder, safetensors.SingleFile)))
	index := map[string]string{}
	for shard := range shards {
		file, some := fmt.Sprintf("model-%d-of-%d.safetensors", shard+1, shards), names[shard*len(names)/shards:(shard+1)*len(names)/shards]
		f.writeWeights(file, t, some)
		for _, name := range some {
			index[name] = file
		}
	}
	f.write(safetensors.IndexFile, map[string]any{"weight_map": index})
}

// modules writes the files of sentence-transformers, for pooling with some settings and then more modules.
func (f *fixture) modules(pooling map[string]any, more ...string) {
	list := []map[string]string{{"type": "sentence_transformers.models.Transformer"}}
	for i, class := range append([]string{"Pooling"}, more...) {
		list = append(list, map[string]string{"type": "sentence_transformers.models." + class, "path": fmt.Sprint(i+1, "_", class)})
	}
	f.write("modules.json", list)
	f.write("1_Pooling/config.json", pooling)
}

func (f *fixture) load() *text.Model { return load(f.t, f.folder, 64<<20) }

// expect returns the reference's result for a text.
func (f *fixture) expect(m *text.Model, s string) []float32 {
	e := ebbtest.Must(m.Tokenize(s))
	return f.reference(e.IDs, e.TypeIDs)
}

// load leaves it to the runtime to close the model, and to check that nothing is left.
func load(t *testing.T, folder string, budget int64, options ...ebb.Option) *text.Model {
	t.Helper()
	rt, _ := ebbtest.Open(t, budget, options...)
	m, err := text.Load(t.Context(), rt, folder)
	ebbtest.Check(t, err)
	return m
}

// words returns a text of that many tokens.
func words(seed, count int) string {
	random, all := rand.New(rand.NewPCG(uint64(seed), 0)), make([]string, count)
	for i := range all {
		all[i] = vocabulary[9+random.IntN(len(vocabulary)-9)]
	}
	return strings.Join(all, " ")
}

// mixedTexts returns texts of all lengths up to the limit, most of them short.
func mixedTexts(count int) []string {
	texts := []string{"", words(0, maxTokens-2)}
	for i := len(texts); i < count; i++ {
		texts = append(texts, words(i, i*37%(maxTokens-2)/(1+i%4*3)))
	}
	return texts
}
