package arch

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/format/safetensors"
	"github.com/ebb/ebb/internal/ir/quant"
	"github.com/ebb/ebb/internal/ir/weight"
)

// Decoder is a language model whose weights have been found and checked, but not read. Its graphs share those weights.
type Decoder struct {
	Config *DecoderConfig
	// Files are open until Close.
	Files []*weight.File

	tokenTable, positionTable *quant.Matrix // the second is nil in a family with rotary positions
	layers                    []decoderLayer
	finalNorm                 *normWeights
	head                      *projection
}

// A decoderFamily says how the decoders of one model_type differ from the common blocks in decoderblocks.go.
type decoderFamily struct {
	// defaults is the JSON of the settings that config.json may leave out.
	defaults string
	names    *decoderNames
	// configure, and configureGGUF if it is set, finish a configuration whose common settings have been read.
	configure     func(c *DecoderConfig, s *decoderSettings) error
	configureGGUF func(c *DecoderConfig, m *ggufSettings)
	// architecture is the family's name in GGUF files, if it has one of its own.
	architecture string

	// takesPictures means that the settings of the language model are under text_config.
	takesPictures bool
	// layerNorm means that norms subtract the mean and add a bias, where others are RMS norms.
	layerNorm bool
	// gainsLessOne means that safetensors, but not GGUF, has each gain of a norm less one.
	gainsLessOne bool
	// transposed means that safetensors, but not GGUF, has the layers' matrices as [inputs, outputs].
	transposed bool
	// pairsInGGUF means that GGUF orders the rows of queries and keys so that neighbours rotate together.
	pairsInGGUF bool
	// scalesEmbeddings means that embeddings are multiplied by the square root of their width.
	scalesEmbeddings bool
}

var decoderFamilies = map[string]*decoderFamily{}

func decoderFamilyNames() string {
	return strings.Join(slices.Sorted(maps.Keys(decoderFamilies)), ", ")
}

// IsDecoder reports whether a folder has a model that generates text, even one of a family that is not implemented.
func IsDecoder(folder string) bool {
	var h decoderHead
	if ReadJSON(filepath.Join(folder, ConfigFile), &h, false) != nil {
		return false
	}
	if _, err := os.Stat(filepath.Join(folder, ModulesFile)); err == nil { // it embeds, whatever it was made from
		return false
	}
	return h.generates() || len(h.Architectures) == 0 && decoderFamilies[h.ModelType] != nil
}

// OpenDecoder opens the language model in a Hugging Face folder. If quantize is "q8" or "q4", its matrices are
// quantized as they are read.
func OpenDecoder(folder, quantize string) (*Decoder, error) {
	types, known := quantizations[quantize]
	if !known && quantize != "" {
		return nil, fmt.Errorf("the quantization %q is not q8 or q4", quantize)
	}
	c, err := ReadDecoderConfig(folder)
	if err != nil {
		return nil, err
	}
	weights, err := safetensors.OpenFolder(folder)
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("it has no %s (PyTorch's .bin files are not read)", safetensors.SingleFile)
	} else if err != nil {
		return nil, err
	}
	d := &Decoder{Config: c, Files: weights.Files}
	if err := d.findWeights(&folderWeights{weights, c, types}); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// FetchDecoder fetches what [OpenDecoder], the tokenizer and the chat template read. The weights come last, so that a
// model which cannot be used is refused before the large download.
func FetchDecoder(get Get) error {
	configFile, err := get(ConfigFile)
	if err == nil {
		err = getOptional(get, GenerationFile)
	}
	if err == nil {
		_, err = ReadDecoderConfig(filepath.Dir(configFile))
	}
	if err == nil {
		err = FetchTokenizer(get)
	}
	if err == nil {
		err = getOptional(get, "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja", "chat_template.json")
	}
	if err != nil {
		return err
	}
	return fetchSafetensors(get)
}

// Head returns the matrix that turns a hidden state into logits, with a row for each token.
func (d *Decoder) Head() *quant.Matrix { return d.head.matrix }

// Projections lists the linear layers in the order that they run. The last is the head.
func (d *Decoder) Projections() (all []Projection) {
	for _, l := range d.layers {
		for _, s := range []*stack{l.queryKeyValue, l.merge, l.gateUp, l.down} {
			for _, p := range s.parts {
				all = append(all, p.Projection)
			}
		}
	}
	return append(all, d.head.Projection)
}

// Close closes the model's files.
func (d *Decoder) Close() (err error) {
	for _, f := range d.Files {
		err = errors.Join(err, f.Close())
	}
	return err
}
