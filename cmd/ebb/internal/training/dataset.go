package training

import (
	"github.com/ebb/ebb"
	"github.com/ebb/ebb/data"
)

// Source opens the examples of an ONNX model.
type Source func(Need) (*Data, error)

// Need is what an ONNX model and its loss ask of the examples.
type Need struct {
	Start
	Inputs, Outputs []ebb.Port
	Loss            Loss
	// NewHead means that the first output will be changed to suit the examples.
	NewHead bool
	// Probabilities is set if the first output comes from a Softmax or a Sigmoid.
	Probabilities bool
	// Properties are the model's metadata.
	Properties map[string]string
}

// Data is the examples of an ONNX model. Their columns are the model's inputs, and then the labels.
type Data struct {
	// Validation is nil unless the user asked for it.
	Training, Validation data.Dataset
	Summary              Summary
	// Fingerprint says how the examples were read. A checkpoint resumes only with the same one.
	Fingerprint string
	// Properties are added to the metadata of the saved model. An empty value removes its key.
	Properties map[string]string
	// GiveWarnings passes on the warnings that reading has raised, from the job's own goroutine. It may be nil.
	GiveWarnings func()
	Close        func() error
}

// datasetExamples reads a data set with a loader.
type datasetExamples struct {
	set data.Dataset
	// weigh returns the weight of a batch.
	weigh        func(batch []*ebb.Tensor) (float64, error)
	giveWarnings func()
}

func (e datasetExamples) Batches(s *ebb.Scope, order Order) (Batches, error) {
	loader, err := data.NewLoader(s, e.set, data.Config{Batch: order.Batch, Shuffle: order.Shuffle, Seed: order.Seed, Uncharged: true, Part: order.Rank, Parts: order.Ranks})
	if err != nil {
		return nil, err
	}
	return loaderBatches{loader, e}, nil
}

type loaderBatches struct {
	*data.Loader
	datasetExamples
}

func (b loaderBatches) Batches() int     { return b.Loader.Batches() }
func (b loaderBatches) HeapBytes() int64 { return b.set.Info().HeapBytes }

func (b loaderBatches) Largest() ([]*ebb.Tensor, error) { return b.Blank(), nil }

func (b loaderBatches) Next() (Batch, error) {
	tensors, err := b.Loader.Next()
	if b.giveWarnings != nil {
		b.giveWarnings()
	}
	if err != nil {
		return Batch{}, err
	}
	weight, err := b.weigh(tensors)
	return Batch{tensors, weight}, err
}
