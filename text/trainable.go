package text

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/bits"
	"slices"
	"sync/atomic"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/arch"
	"github.com/ebb/ebb/internal/format/safetensors"
	"github.com/ebb/ebb/internal/ir/weight"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/internal/run/program"
	"github.com/ebb/ebb/internal/sys/atomicfile"
	"github.com/ebb/ebb/text/chat"
	"github.com/ebb/ebb/tokenizer"
)

// Tuning has the settings that all kinds of fine-tuning share.
type Tuning struct {
	// Seed decides the initial values of new weights.
	Seed uint64
	// Dropout is the ratio of elements to drop in training. If it is nil, an adapter that exists already keeps its
	// own, and nothing else has any.
	Dropout *float64
	// MaxTokens limits the length of an example. It cannot exceed the model's own limit, which is the default.
	// The scratch memory of attention grows with it.
	MaxTokens int
	// Truncate cuts off the end of a longer example, which would otherwise be refused.
	Truncate bool
}

// limit checks the settings, and returns the most tokens that an example may have.
func (t Tuning) limit(usual, positions int) (int, error) {
	switch {
	case t.Dropout != nil && !(*t.Dropout >= 0 && *t.Dropout < 1):
		return 0, fmt.Errorf("%w: a dropout of %v is not from 0 to below 1", ErrInput, *t.Dropout)
	case t.MaxTokens < 0 || t.MaxTokens > positions:
		return 0, fmt.Errorf("%w: it has positions for %d tokens, and not for %d", ErrInput, positions, t.MaxTokens)
	case t.MaxTokens == 0:
		return usual, nil
	}
	return t.MaxTokens, nil
}

// Example is something to learn from.
type Example struct {
	// A classifier learns that Text, or the pair of Text and Second if that is not nil, has the class with index Class.
	// A language model learns all of Text, followed by its end token.
	Text   string
	Second *string
	Class  int
	// Chat replaces Text for a language model, which then learns only the assistant's turns.
	Chat *chat.Conversation
}

// Encoded is an example as a model reads it.
type Encoded struct {
	Tokens []int32
	// Targets, for a language model, has the token that should follow each of Tokens, or [NoTarget].
	Targets []int32
	// Types and Class are for a classifier. Types is nil if all are zero.
	Types []int32
	Class int
	// Truncated says that the end of the example was cut off.
	Truncated bool
}

// NoTarget marks a token whose successor is not to be learned.
const NoTarget = -1

// Trainable is a text model whose loss an optimizer of package optim can lower. [LoadLoRA] and [LoadClassifier]
// return one. Its frozen weights stay in their stored types, and are streamed from their files if the budget is small.
type Trainable struct {
	name       string
	kind       trainableKind
	graph      *arch.Trainable
	loss       *program.Program
	parameters []*run.Tensor
	tokenizer  *tokenizer.Tokenizer
	closer     *run.Graph
	maxTokens  int
	truncate   bool
	newWeights []string
}

// A trainableKind is what differs between an adapter and a classifier.
type trainableKind interface {
	// encode cuts an example that is longer than the limit.
	encode(t *tokenizer.Tokenizer, e Example, limit int) (Encoded, error)
	// pack returns the inputs of the graph after its first, and how many terms the loss is the mean of.
	pack(examples []Encoded, rows int) (inputs []vector, terms int, err error)
	// files returns what to save, given an output for each parameter. The file that makes the folder usable is first.
	files(parameters map[string]safetensors.Output) ([]atomicfile.Entry, error)
	// checkFolder fails if saving there would damage another model, or be read together with its files.
	checkFolder(folder string) error
}

// start takes over t.graph, reads the parameters, and loads the tokenizer at a path.
func (t *Trainable) start(ctx context.Context, rt *ebb.Runtime, tokenizerPath string) (_ *Trainable, err error) {
	scope := rt.Scope(ctx)
	core := (*run.Scope)(scope).Runtime()
	if err := scope.Close(); err != nil {
		return nil, errors.Join(err, t.graph.Close())
	}
	t.loss, t.parameters, err = program.FromGraph(ctx, core, t.name, t.graph.Model, t.graph.Parameters)
	if err != nil {
		return nil, err
	}
	if err := t.loadTokenizer(ctx, core, tokenizerPath); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", t.name, err), t.loss.Close())
	}
	return t, nil
}

func (t *Trainable) loadTokenizer(ctx context.Context, rt *run.Runtime, path string) error {
	done, err := rt.DelayClose()
	if err != nil {
		return err
	}
	defer done()
	t.tokenizer, err = tokenizer.Load(path, tableAllocator(ctx, rt, new(atomic.Int64)))
	if err != nil {
		return err
	}
	t.closer, err = rt.NewGraph(t.name, func() error {
		t.tokenizer.Close()
		return nil
	})
	return err
}

// Loss returns the program whose first result is the mean cross-entropy of a [Trainable.Batch]. A classifier's second
// result is the fraction of the examples that it gets right. The program closes with t. Give it to an optimizer as it
// is: called from a traced function, it would hold the frozen weights once for each size of batch.
func (t *Trainable) Loss() *ebb.Program { return (*ebb.Program)(t.loss) }

// Parameters returns the weights to train, and the names that they are saved under. They belong to t.
func (t *Trainable) Parameters() (tensors []*ebb.Tensor, names []string) {
	for i, x := range t.parameters {
		tensors, names = append(tensors, (*ebb.Tensor)(x)), append(names, t.graph.Parameters[i].Name)
	}
	return tensors, names
}

// Frozen counts the weights that are not trained, and their elements.
func (t *Trainable) Frozen() (tensors int, numbers int64) {
	return t.graph.FrozenTensors, t.graph.FrozenNumbers
}

// NewWeights names the weights of a classifier that its model did not supply, and that start from random values.
func (t *Trainable) NewWeights() []string { return slices.Clone(t.newWeights) }

// MaxTokens returns the most tokens that an example may have, special ones included.
func (t *Trainable) MaxTokens() int { return t.maxTokens }

// Tokenizer returns the model's tokenizer, which closes with the model.
func (t *Trainable) Tokenizer() *tokenizer.Tokenizer { return t.tokenizer }

// Checksum reads the files that the weights come from, and returns a text that differs if their contents do.
func (t *Trainable) Checksum() (string, error) {
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	for _, f := range t.graph.Files {
		whole := weight.New(f.Name, ebb.Uint8, []int{int(f.Size)}, f.At(0))
		if err := safetensors.OutputOf("", whole).Write(sum); err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("%08x", sum.Sum32()), nil
}

// Encode tokenizes an example. It fails with [ErrTooLong] for one that is over the limit, unless [Tuning.Truncate] is set.
func (t *Trainable) Encode(e Example) (Encoded, error) {
	encoded, err := t.kind.encode(t.tokenizer, e, t.maxTokens)
	if err == nil && encoded.Truncated && !t.truncate {
		return Encoded{}, fmt.Errorf("%w: it has more than %d tokens", ErrTooLong, t.maxTokens)
	}
	return encoded, inputError(err)
}

// BatchOptions say how a batch is laid out.
type BatchOptions struct {
	// Evaluation turns dropout off.
	Evaluation bool
	// MaxTokens, if it is known, is the most tokens that any batch will have. None is padded beyond that.
	MaxTokens int
}

// Batch returns the inputs of [Trainable.Loss] for some examples, and how many labels or tokens the loss is the mean
// of. The examples lie end to end. Each size of batch needs a plan, so the whole is padded by up to an eighth.
// Each input may wait for memory for up to the wait limit. If one fails, Batch stops and leaves nothing in the scope.
func (t *Trainable) Batch(s *ebb.Scope, examples []Encoded, o BatchOptions) (inputs []*ebb.Tensor, terms int, err error) {
	tokens := 0
	for i, e := range examples {
		if len(e.Tokens) == 0 || len(e.Tokens) > t.maxTokens {
			return nil, 0, fmt.Errorf("%w: example %d has %d tokens, and should have from 1 to %d", ErrInput, i, len(e.Tokens), t.maxTokens)
		}
		tokens += len(e.Tokens)
	}
	if tokens == 0 {
		return nil, 0, fmt.Errorf("%w: a batch needs examples", ErrInput)
	}
	const minStep = 16
	step := max(1<<bits.Len(uint(tokens-1))/16, minStep)
	rows := (tokens + step - 1) / step * step
	if o.MaxTokens >= tokens {
		rows = min(rows, o.MaxTokens)
	}
	packed, terms, err := t.kind.pack(examples, rows)
	if err != nil {
		return nil, 0, inputError(err)
	}
	for _, v := range slices.Insert(packed, 0, vectorOf([]bool{!o.Evaluation})) {
		x := v(s)
		inputs = append(inputs, x)
		if err := x.Err(); err != nil { // or each of the others would wait for the whole limit too
			for _, made := range inputs {
				made.Release()
			}
			return nil, 0, fmt.Errorf("%s: %w", t.name, err)
		}
	}
	return inputs, terms, nil
}

// A vector copies one input of a batch into a scope.
type vector func(*ebb.Scope) *ebb.Tensor

func vectorOf[T ebb.Element](elements []T) vector {
	return func(s *ebb.Scope) *ebb.Tensor { return ebb.FromSlice(s, elements, len(elements)) }
}

// CheckFolder fails if [Trainable.Save] would refuse a folder, so that training can fail before it starts.
func (t *Trainable) CheckFolder(folder string) error {
	if err := t.kind.checkFolder(folder); err != nil {
		return err
	}
	return atomicfile.CheckFolder(folder)
}

// Save writes an adapter as a folder that PEFT loads, or a classifier as one that transformers loads. It replaces
// what an earlier Save wrote there, and changes nothing if it fails. It never writes to a folder that t was loaded from.
func (t *Trainable) Save(folder string) error {
	if err := t.kind.checkFolder(folder); err != nil {
		return err
	}
	parameters := map[string]safetensors.Output{}
	for i, initial := range t.graph.Parameters {
		output := safetensors.OutputOf(initial.Name, initial)
		output.Write = func(w io.Writer) error { return t.parameters[i].WriteBytes(w) }
		parameters[initial.Name] = output
	}
	files, err := t.kind.files(parameters)
	if err == nil {
		err = t.graph.Verify()
	}
	if err != nil {
		return err
	}
	return atomicfile.WriteFolder(folder, files)
}

// Close frees all that the model holds. Closing the runtime closes the model too. Closing twice is harmless.
func (t *Trainable) Close() error { return errors.Join(t.closer.Close(), t.loss.Close()) }
