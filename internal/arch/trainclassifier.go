package arch

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/ebb/ebb/internal/format/safetensors"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// newWeightDeviation is the standard deviation that transformers draws new weights with.
const newWeightDeviation = 0.02

// classNames start the names of transformers' classes, by model_type.
var classNames = map[string]string{
	"bert": "Bert", "distilbert": "DistilBert", "roberta": "Roberta", "xlm-roberta": "XLMRoberta",
	"camembert": "Camembert", "mpnet": "MPNet", modernBERT: "ModernBert",
}

// ClassifierSettings say how an encoder is trained to classify texts.
type ClassifierSettings struct {
	Classes []string
	// Frozen says, by the name that it is saved under, whether a weight stays as it is. It may be nil.
	// New weights are always trained.
	Frozen func(name string) bool
	// NewHead replaces the output layer even if the model has one for these classes.
	NewHead bool
	Dropout float64
	Seed    uint64
}

// Classifier is the graph that trains an encoder with a head. Its outputs are the mean cross-entropy of a batch and the
// fraction of its texts whose best class is the right one. Its inputs are "training", those of [Encoder.Pack] with
// no place for more texts than the batch has, and "labels".
type Classifier struct {
	*Trainable
	Encoder *Encoder
	// Weights are all those that the saved model has, under their names there. Parameters are among them.
	Weights []*weight.Weight
	// New names those that the folder did not supply.
	New []string

	settings ClassifierSettings
	byName   map[string]*weight.Weight
	inputs   map[*weight.Weight]value // of the parameters
	inHead   bool
	// hadHead means that the model classified texts already. If its output layer suits the classes, rows has that
	// layer's row for each class.
	hadHead bool
	rows    []int
	config  map[string]json.RawMessage
}

// OpenClassifier builds the graph that trains the encoder in a folder.
func OpenClassifier(folder string, settings ClassifierSettings) (*Classifier, error) {
	c, err := ReadConfig(folder)
	if err != nil {
		return nil, err
	}
	t := &Classifier{settings: settings, byName: map[string]*weight.Weight{}, inputs: map[*weight.Weight]value{}, hadHead: c.Task() == TextLabels}
	if t.hadHead && !settings.NewHead {
		t.rows = matchClasses(c.Labels, settings.Classes)
	}
	c.Architectures, c.Labels = []string{classNames[c.ModelType] + "ForSequenceClassification"}, settings.Classes
	if err := errors.Join(c.unsupported(), ReadJSON(filepath.Join(folder, ConfigFile), &t.config, false)); err != nil {
		return nil, err
	}
	weights, err := safetensors.OpenFolder(folder)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("it has no %s, which training needs (ONNX and PyTorch's .bin files are not read)", safetensors.SingleFile)
	} else if err != nil {
		return nil, err
	}
	t.Trainable = newTrainable(weights.Files, settings.Dropout)
	if err := t.build(weights, c); err != nil {
		return nil, errors.Join(err, weights.Close())
	}
	return t, nil
}

func (t *Classifier) build(weights *safetensors.Weights, c *Config) error {
	f := families[c.ModelType]
	t.Encoder = &Encoder{Model: t.Model, Config: c, Width: len(c.Labels), MaxTokens: c.Positions}
	b := &builder{Encoder: t.Encoder, weights: weights, prefix: f.prefix, classifier: t}
	for i, input := range b.inputs() {
		*input = t.declare(inputNames[i], tensor.Int32)
	}
	labels := t.declare("labels", tensor.Int64)
	tokens := f.encode(b)
	t.inHead = true
	logits := f.textHead(b, tokens)
	right := b.do("Equal", b.Graph.Add("ArgMax", graph.Of("axis", 1, "keepdims", 0), logits), labels)
	t.finish(b.do("SoftmaxCrossEntropyLoss", logits, labels), b.Graph.Add("ReduceMean", graph.Of("keepdims", 0), b.cast(right, tensor.Float32)))
	return b.err
}

// matchClasses returns the place of each class among a model's labels, or nil if the model is for other classes.
// Labels and classes that are only numbered match by their order.
func matchClasses(labels, classes []string) []int {
	if len(labels) != len(classes) {
		return nil
	}
	rows := make([]int, len(classes))
	for i, class := range classes {
		rows[i] = slices.Index(labels, class)
		if rows[i] < 0 {
			rows[i] = slices.IndexFunc(labels, func(label string) bool { return strings.EqualFold(label, class) })
		}
		if number := strconv.Itoa(i); rows[i] < 0 && (class == number || labels[i] == "LABEL_"+number) {
			rows[i] = i
		}
	}
	if !slices.Equal(slices.Sorted(slices.Values(rows)), tensor.Axes(len(rows))) {
		return nil
	}
	return rows
}

// weight returns a weight under the name that it is saved by, and makes it a parameter unless it is frozen.
func (t *Classifier) weight(b *builder, name string, shape tensor.Shape) *weight.Weight {
	if t.byName[name] != nil {
		return t.byName[name]
	}
	saved, isPooler := name, strings.HasPrefix(name, "pooler.")
	if !t.inHead || isPooler {
		saved = b.prefix + name
	}
	layer := name[:strings.LastIndex(name, ".")]
	isOutput := layer == "classifier" || layer == "classifier.out_proj"
	var w *weight.Weight
	switch {
	case isOutput && t.rows == nil, t.inHead && !t.hadHead && !b.weights.Has(b.storedName(name)):
		w, t.New = t.newWeight(saved, shape), append(t.New, saved)
	case isOutput:
		w = reorderRows(b.stored(name, shape), t.rows)
	default:
		w = b.stored(name, shape)
	}
	w = weight.New(saved, w.Type, w.Shape, w.Source)
	if t.settings.Frozen != nil && t.settings.Frozen(saved) && !slices.Contains(t.New, saved) {
		t.FrozenTensors, t.FrozenNumbers = t.FrozenTensors+1, t.FrozenNumbers+int64(shape.Len())
	} else {
		w = w.Cast(tensor.Float32)
		t.inputs[w] = t.parameter(w)
	}
	t.byName[name], t.Weights = w, append(t.Weights, w)
	return w
}

func (t *Classifier) newWeight(name string, shape tensor.Shape) *weight.Weight {
	switch {
	case len(shape) == 2:
		return drawnWeight(name, shape, t.settings.Seed, func(r *rand.Rand) float64 { return r.NormFloat64() * newWeightDeviation })
	case strings.HasSuffix(name, ".weight"): // a norm's gain
		return filledWeight(name, shape, 1)
	}
	return filledWeight(name, shape, 0)
}

func reorderRows(w *weight.Weight, rows []int) *weight.Weight {
	parts := make([]*weight.Weight, len(rows))
	for i, row := range rows {
		parts[i] = w.Part(row*w.Shape[1:].Len(), w.Shape[1:])
	}
	return weight.Join(w.Shape, parts)
}

// parameterOf returns the input that stands for a weight, or nil if the weight is a constant.
func (b *builder) parameterOf(w *weight.Weight) value {
	if b.classifier == nil {
		return nil
	}
	return b.classifier.inputs[w]
}

// dropout does nothing unless the graph is for training.
func (b *builder) dropout(x value) value {
	if b.classifier == nil {
		return x
	}
	return b.classifier.dropout(x)
}

// partOfParameter returns part i of the equal parts, each of that many rows, that a parameter consists of.
func (b *builder) partOfParameter(x value, i, rows int) value {
	return b.do("Slice", x, op.Ints(i*rows), op.Ints((i+1)*rows))
}

// Pack returns the elements of the graph's int32 inputs, in their order, for a batch of that many rows.
func (t *Classifier) Pack(texts []Text, rows int) (inputs [][]int32) {
	packed := t.Encoder.pack(texts, rows, len(texts))
	for _, name := range inputNames {
		inputs = append(inputs, packed[name])
	}
	return inputs
}

// EncodeConfig returns the config.json of the trained model: that of the original, with the new head.
func (t *Classifier) EncodeConfig() ([]byte, error) {
	config, names, ids := map[string]any{}, map[int]string{}, map[string]int{}
	for name, setting := range t.config {
		config[name] = setting
	}
	for id, name := range t.settings.Classes {
		names[id], ids[name] = name, id
	}
	for _, outdated := range []string{"num_labels", "_num_labels", "torch_dtype", "sbert_ce_default_activation_function", "sentence_transformers"} {
		delete(config, outdated)
	}
	maps.Copy(config, map[string]any{
		"architectures": t.Encoder.Config.Architectures, "id2label": names, "label2id": ids,
		"problem_type": "single_label_classification", "dtype": "float32",
	})
	text, err := json.MarshalIndent(config, "", "  ")
	return append(text, '\n'), err
}

// LimitTexts says that no text will be longer than that, which saves scratch memory. It must precede planning.
func (t *Classifier) LimitTexts(tokens int) {
	for _, n := range t.Graph.Nodes {
		if n.Op == "PackedAttention" {
			n.Attrs = n.Attrs.With("longest", tokens)
		}
	}
}
