package onnx

import (
	"fmt"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/weight"
)

// Fields of ModelProto and StringStringEntryProto.
const (
	modelProducer, modelProducerVersion = 2, 3
	modelOwnVersion, modelDescription   = 5, 6
	modelProperty                       = 14
	propertyKey, propertyValue          = 1, 2
)

// metadataOf returns a function that reads a model's metadata. Some models keep a whole vocabulary
// there, so it is not read or kept unless someone asks.
func metadataOf(file *weight.File) func() (graph.Metadata, error) {
	return func() (graph.Metadata, error) {
		w, m := newWire(file), graph.Metadata{Properties: map[string]string{}}
		w.fail(file.Verify())
		for f := range w.fields(extent{0, file.Size}) {
			switch f.number {
			case modelProducer:
				m.Producer = w.text(f)
			case modelProducerVersion:
				m.ProducerVersion = w.text(f)
			case modelOwnVersion:
				m.Version = int64(f.value)
			case modelDescription:
				m.Description = w.text(f)
			case modelProperty:
				key, value := w.property(f.payload)
				m.Properties[key] = value
			}
		}
		if w.err != nil {
			return graph.Metadata{}, fmt.Errorf("%s: its metadata: %w", file.Name, w.err)
		}
		return m, nil
	}
}

func (w *wire) property(message extent) (key, value string) {
	for f := range w.fields(message) {
		switch f.number {
		case propertyKey:
			key = w.text(f)
		case propertyValue:
			value = w.text(f)
		}
	}
	return key, value
}
