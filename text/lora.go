package text

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/arch"
	"github.com/ebb/ebb/internal/format/peft"
	"github.com/ebb/ebb/internal/format/safetensors"
	"github.com/ebb/ebb/internal/sys/atomicfile"
	"github.com/ebb/ebb/tokenizer"
)

// LoRA describes the adapter to train: a new one of some Rank, or the one in the folder From.
type LoRA struct {
	Tuning
	// From is the folder of a PEFT adapter to start from. It is never written.
	From string
	Rank int
	// Alpha over Rank scales what a new adapter adds. The default is twice the rank.
	Alpha float64
	// Targets are the ends of the names of the layers to adapt, such as "q_proj". The default is all the linear layers
	// of the model's blocks.
	Targets []string
}

func (l LoRA) check() error {
	switch {
	case l.From != "" && (l.Rank != 0 || l.Alpha != 0 || l.Targets != nil):
		return fmt.Errorf("%w: the adapter in %s has its own rank, alpha and targets", ErrInput, l.From)
	case l.From == "" && l.Rank < 1:
		return fmt.Errorf("%w: a new adapter needs a rank of at least 1", ErrInput)
	case !(l.Alpha >= 0 && l.Alpha <= math.MaxFloat32):
		return fmt.Errorf("%w: an alpha of %v is not a positive number", ErrInput, l.Alpha)
	}
	return nil
}

// LoadLoRA opens a language model as [LoadGenerator] does, with an adapter to train. The model's own weights are frozen.
func LoadLoRA(ctx context.Context, rt *ebb.Runtime, name string, lora LoRA, options ...LoadOption) (*Trainable, error) {
	if err := lora.check(); err != nil {
		return nil, err
	}
	path, d, err := loadDecoder(ctx, name, options)
	if err != nil {
		return nil, err
	}
	t := &Trainable{name: name, truncate: lora.Truncate}
	k := &loraKind{from: lora.From, vocabulary: d.Config.Vocabulary, examples: newExampleEncoder(path, d.Config.EndTokens)}
	t.maxTokens, err = lora.limit(d.Config.Positions, d.Config.Positions)
	if err == nil {
		k.LoRA, err = d.TrainLoRA(arch.LoRASettings{
			From: lora.From, Model: name, Rank: lora.Rank, Alpha: lora.Alpha, Targets: lora.Targets,
			Seed: lora.Seed, Dropout: lora.Dropout, Longest: t.maxTokens,
		})
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", name, err), d.Close())
	}
	t.kind, t.graph = k, k.Trainable
	return t.start(ctx, rt, path)
}

// loadDecoder fetches a language model if need be, and opens it.
func loadDecoder(ctx context.Context, name string, options []LoadOption) (path string, d *arch.Decoder, err error) {
	o := newLoadOptions(options)
	path, err = fetch(ctx, name, o, arch.FetchDecoder)
	if err != nil {
		return "", nil, err
	}
	d, err = openDecoder(path, o.quantization)
	if err != nil {
		return "", nil, fmt.Errorf("%s: %w", name, err)
	}
	return path, d, nil
}

type loraKind struct {
	*arch.LoRA
	from       string
	vocabulary int
	examples   *exampleEncoder
}

func (k *loraKind) encode(t *tokenizer.Tokenizer, e Example, limit int) (Encoded, error) {
	tokens, learned, err := k.examples.encode(t, e, limit)
	switch {
	case err != nil:
		return Encoded{}, err
	case len(tokens) < 2 || !slices.Contains(learned[1:], true):
		return Encoded{}, errors.New("it has no token to learn")
	case slices.Max(tokens) >= int32(k.vocabulary):
		return Encoded{}, fmt.Errorf("the token %d is not among the %d that the model has", slices.Max(tokens), k.vocabulary)
	}
	// Nothing follows the last token, so it needs no row.
	rows := max(min(len(tokens), limit)-1, 1)
	encoded := Encoded{Tokens: tokens[:rows], Targets: slices.Clone(tokens[1 : rows+1]), Truncated: len(tokens) > limit}
	for i := range encoded.Targets {
		if !learned[i+1] {
			encoded.Targets[i] = NoTarget
		}
	}
	return encoded, nil
}

func (k *loraKind) pack(examples []Encoded, rows int) (inputs []vector, terms int, err error) {
	tokens, positions, targets, weights := make([]int32, rows), make([]int32, rows), make([]int32, rows), make([]float32, rows)
	// There is a place for a text in every row, so that the rows alone decide the shapes.
	offsets, row := make([]int32, 1, rows+1), 0
	for i, e := range examples {
		if len(e.Targets) != len(e.Tokens) {
			return nil, 0, fmt.Errorf("example %d has %d targets for %d tokens", i, len(e.Targets), len(e.Tokens))
		}
		for position, target := range e.Targets {
			tokens[row], positions[row] = e.Tokens[position], int32(position)
			if target != NoTarget {
				targets[row], weights[row] = target, 1
				terms++
			}
			row++
		}
		offsets = append(offsets, int32(row))
	}
	offsets = append(offsets, slices.Repeat([]int32{int32(row)}, rows-len(examples))...)
	for i := range weights {
		weights[i] /= float32(max(terms, 1))
	}
	return []vector{vectorOf(tokens), vectorOf(positions), vectorOf(targets), vectorOf(weights), vectorOf(offsets)}, terms, nil
}

func (k *loraKind) files(parameters map[string]safetensors.Output) ([]atomicfile.Entry, error) {
	var outputs []safetensors.Output
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		outputs = append(outputs, parameters[name])
	}
	config, err := k.Config.Encode()
	return []atomicfile.Entry{textEntry(peft.ConfigFile, config), weightsEntry(peft.WeightsFile, outputs)}, err
}

func (k *loraKind) checkFolder(folder string) error {
	return checkOutputFolder(folder, k.from, arch.ConfigFile)
}

// Merge writes a folder with a language model whose weights include an adapter, so that it runs as fast as the
// original, and without PEFT. The model is a Hugging Face folder or hub name. Each weight keeps its type, so a 16-bit
// model rounds what the adapter adds. It takes little memory, and changes nothing if it fails.
func Merge(ctx context.Context, name, adapter, folder string, options ...LoadOption) error {
	path, d, err := loadDecoder(ctx, name, options)
	if err != nil {
		return err
	}
	if err := d.Close(); err != nil {
		return err
	}
	if !exists(path, arch.ConfigFile) {
		return fmt.Errorf("%s is a GGUF file: merge the adapter into the Hugging Face folder that it was made from, which takes the same adapters", name)
	}
	if err := checkModelFolder(folder, path); err != nil {
		return err
	}
	weights := atomicfile.Entry{Name: safetensors.SingleFile, Fill: func(w io.Writer) error { return arch.WriteMerged(ctx, w, path, adapter) }}
	return atomicfile.WriteFolder(folder, slices.Concat(copiesOf(path, arch.ConfigFile), []atomicfile.Entry{weights}, copiesOf(path, companionFiles...)))
}
