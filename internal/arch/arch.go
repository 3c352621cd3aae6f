// Package arch builds the graphs of text models from a Hugging Face folder or a GGUF file. Their weights are ranges of
// the files, so they are planned, streamed and tiled like those of any other model.
//
// # Decoders
//
// Opening a [Decoder] reads its settings (decoderconfig.go, decodermetadata.go) and finds its weights (decoderweights.go).
// Each family has a file that says how it differs from Llama. The blocks in decoderblocks.go then make a graph for
// generation (decoderstep.go) or for training, which differ only in their attention.
//
// # Encoders
//
// Each family has a file that says how its blocks differ from the common ones in blocks.go. A model of any other
// family is read from its ONNX file, and is given the same inputs and output (onnx.go).
//
// All their graphs take a packed batch, which [Encoder.Pack] lays out: the tokens of several texts end to end, with offsets.
// They have one output, a matrix with a row for each text or, for [TokenLabels], for each token.
package arch

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/format/safetensors"
	"github.com/ebb/ebb/internal/ir/graph"
)

// Task is what a model's output means.
type Task int

// The tasks. The rows of the last two are logits.
const (
	Vectors Task = iota
	TextLabels
	TokenLabels
)

// A family builds the graphs of one model_type.
type family struct {
	// prefix starts the names of the encoder's weights in a file that also has a head.
	prefix string
	// defaults is the JSON of the settings that config.json may leave out.
	defaults string
	// encode returns a vector for each token, and the heads turn those into logits.
	encode              func(b *builder) value
	textHead, tokenHead func(b *builder, tokens value) value
}

var families = map[string]*family{}

// Encoder is a model's graph, with what a caller must know to feed it.
type Encoder struct {
	// Model has the graph and its open files.
	*graph.Model
	Config *Config
	// Width is the length of a row of the output.
	Width int
	// MaxTokens is the length of the longest text that the model has positions for, or 0 if that is unknown.
	MaxTokens int
	// Alone means that a batch holds only one text, and Exact that it has no rows beyond the text's.
	Alone, Exact bool

	// If countsFromPadding is set, positions start after the id of the padding token, and skip such tokens.
	countsFromPadding bool
	typeCount         int // 0 if the graph reads no types, or their number is unknown
}

// Open builds the graph of the model in a folder. For [Vectors], sentence says how the tokens' vectors become the text's.
// If onnxFile is set, that file is used. Otherwise the folder's ONNX file is used only if no graph can be built.
func Open(folder, onnxFile string, c *Config, sentence Sentence) (*Encoder, error) {
	if sentence.pooling != nil { // it embeds, whatever head it was trained with
		c.Architectures, c.Labels = nil, nil
	}
	if onnxFile != "" {
		return openONNX(onnxFile, c, sentence)
	}
	var weights *safetensors.Weights
	err := c.unsupported()
	if err == nil {
		weights, err = safetensors.OpenFolder(folder)
		if err == nil {
			return build(weights, c, sentence)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		err = fmt.Errorf("it has no %s (PyTorch's .bin files are not read)", safetensors.SingleFile)
	}
	if file := findONNX(folder); file != "" {
		return openONNX(file, c, sentence)
	}
	return nil, fmt.Errorf("%w, and there is no %s to run instead", err, strings.Join(ONNXFiles, " or "))
}

func build(weights *safetensors.Weights, c *Config, sentence Sentence) (*Encoder, error) {
	f, b := families[c.ModelType], newBuilder(&graph.Model{Graph: new(graph.Graph), Files: weights.Files}, c)
	b.weights, b.prefix, b.MaxTokens = weights, f.prefix, c.Positions
	out := f.encode(b)
	switch c.Task() {
	case Vectors:
		out = b.sentence(out, c.Hidden, sentence)
	case TextLabels:
		out = f.textHead(b, out)
	case TokenLabels:
		out = f.tokenHead(b, out)
	}
	return b.finish(out)
}

func familyNames() string { return strings.Join(slices.Sorted(maps.Keys(families)), ", ") }
