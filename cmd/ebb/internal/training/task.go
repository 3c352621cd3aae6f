package training

import (
	"context"

	"github.com/ebb/ebb"
)

// Task is one kind of thing to train, with its examples: an ONNX model, a text classifier or a LoRA adapter.
type Task interface {
	// Load makes the model's tensors in a runtime. A job calls it twice. The first runtime is only for
	// finding the least budget, and never calls the function that fills a large tensor, so Load must not
	// read tensors or run operators. What needs no runtime, such as opening the examples, is done once.
	Load(ctx context.Context, rt *ebb.Runtime, start Start) (*Model, error)
	// Close closes the examples. All of the task's models have been closed by then.
	Close() error
}

// Start is what a task needs to know about the job before it loads.
type Start struct {
	// Seed is for the initial values of new weights.
	Seed uint64
	// Warn tells the user something. A message that was given before is left out.
	Warn func(message string)
	// Earlier is not nil if the job resumes a checkpoint that an earlier release wrote. It has the
	// name of each tensor there. The task should choose its data and weights as that release did.
	Earlier map[string]bool
}

// Model is a task's model in one runtime.
type Model struct {
	// Parameters are the tensors to train. Weights has them by name, with all else that training changes.
	Parameters []*ebb.Tensor
	Weights    map[string]*ebb.Tensor
	// FrozenTensors and FrozenNumbers count the weights that are not trained.
	FrozenTensors int
	FrozenNumbers int64
	// TrainedNames and FrozenNames may say for the summary which weights those are.
	TrainedNames, FrozenNames string
	// Identity returns what a checkpoint depends on and does not hold, by a name that suits a message:
	// "frozen weights" with a digest of them, for example. A job that differs in any cannot resume it.
	// It may be nil, and is called only if there is a checkpoint or there are several processes.
	Identity func() (map[string]string, error)

	// Loss takes the tensors of a batch, and its first result is their mean loss in training mode.
	// Evaluate is the same in evaluation mode, and takes the batches of Validation. If it has a second
	// result, that is the fraction of the labels that the model gets right. Close closes both.
	Loss, Evaluate *ebb.Program

	// Training and Validation are the examples. Validation is nil unless the user asked for it.
	Training, Validation Examples
	Summary              Summary

	// CheckOutput fails if Save could not write to a path. If it is nil, the path has to be that of a file.
	CheckOutput func(path string) error
	// Save writes the model as it is now, whole or not at all. It may be called many times.
	Save  func(path string) error
	Close func() error
}

// Summary says what a task has read.
type Summary struct {
	// Examples counts those to train on.
	Examples           int `json:"examples"`
	ValidationExamples int `json:"validation_examples,omitempty"`
	// Skipped counts the files or rows that gave no example.
	Skipped int `json:"skipped"`
	// Features counts the values in one example's input, and FeatureColumns names a table's columns that have them.
	Features       int      `json:"features"`
	FeatureColumns []string `json:"feature_columns,omitempty"`
	Classes        []string `json:"classes"`
	ClassCounts    []int    `json:"class_counts,omitempty"`
	// Lines are for people, and are printed before the job's own lines on the weights and the budget.
	Lines []Line `json:"-"`
}

// Line is one line of a summary, such as "Classes" and "cat (12), dog (9)".
type Line struct{ Heading, Text string }

// Examples can be read in batches.
type Examples interface {
	// Batches allocates all that reading takes in s.
	Batches(s *ebb.Scope, order Order) (Batches, error)
}

// Order says which examples make up each batch.
type Order struct {
	// Batch counts the examples of all processes together.
	Batch   int
	Shuffle bool
	Seed    uint64
	// This process takes part Rank of each batch, which is divided into Ranks parts.
	Rank, Ranks int
}

// Batches returns batches, epoch after epoch. Its methods are like those of a loader of package data.
type Batches interface {
	// Next returns a batch whose tensors are valid until the next call.
	Next() (Batch, error)
	// Largest returns a batch that needs at least as much memory as any other, valid until the next call of
	// Next. It is only planned for, so it reads no example, and its elements mean nothing.
	Largest() ([]*ebb.Tensor, error)
	// HeapBytes is the most that reading takes on the Go heap.
	HeapBytes() int64
	// Batches returns how many batches an epoch has.
	Batches() int
	Position() int
	Seek(position int)
	Order() string
	Close()
}

// Batch is some examples with their labels.
type Batch struct {
	Tensors []*ebb.Tensor
	// Weight is how many terms the loss is a mean of, such as examples or tokens, less those that are
	// ignored. Losses and gradients of several batches are averaged by it. A batch of weight 0 is not run.
	Weight float64
}
