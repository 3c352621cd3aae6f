package onnx

import (
	"bytes"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Fields of TypeProto.Map and of MapProto.
const (
	mapTypeValue                    = 2
	mapKeyType, mapInts, mapStrings = 2, 3, 4
	mapValues, valueMap             = 5, 6
)

// containerType reads the type of a sequence or of a map.
func (l *loader) containerType(kind field, p *graph.Port) {
	p.Type = tensor.Sequence
	if kind.number == typeMap {
		p.Type = tensor.Map
	}
	for f := range l.fields(kind.payload) {
		for inner := range l.fields(f.payload) {
			if kind.number == typeSequence && inner.number == typeMap {
				p.Type = tensor.MapSequence
			}
			if kind.number != typeMap || f.number != mapTypeValue || inner.number != typeTensor {
				continue
			}
			for element := range l.fields(inner.payload) {
				if element.number == tensorElement {
					l.mapValues[p.Name] = tensor.FromCode(int64(element.value))
				}
			}
		}
	}
}

// mapValue reads a MapProto. Its values are a sequence, of scalars or of one vector.
func (l *loader) mapValue(message extent) (name string, keys, values *tensor.Dense) {
	l.fail(checkHeapSize("a map", message.size()))
	var ints []int
	var texts, textValues []string
	var data []byte
	keyType, valueType := tensor.Int64, tensor.Float32
	for f := range l.fields(message) {
		switch f.number {
		case valueName:
			name = l.text(f)
		case mapKeyType:
			keyType = tensor.FromCode(int64(f.value))
		case mapInts:
			for key := range l.numbers(f, protowire.VarintType) {
				ints = append(ints, int(key))
			}
		case mapStrings:
			texts = append(texts, l.text(f))
		case mapValues:
			for item := range l.fields(f.payload) {
				if item.number != valueTensor {
					continue
				}
				_, d := l.dense(item.payload)
				if len(data)+len(textValues) > 0 && d.Type != valueType {
					l.failf("a map has values of types %v and %v", valueType, d.Type)
				}
				valueType = d.Type
				if d.Type == tensor.String {
					textValues = append(textValues, box.OpenStrings(d.Data).All()...)
				} else {
					data = append(data, d.Data...)
				}
			}
		}
	}
	keys, values = tensor.Ints(ints...), box.NewStrings(tensor.Shape{len(textValues)}, textValues...)
	if keyType == tensor.String {
		keys = box.NewStrings(tensor.Shape{len(texts)}, texts...)
	}
	if valueType != tensor.String {
		values = tensor.NewDense(valueType, tensor.Shape{len(data) / valueType.Size()})
		copy(values.Data, data)
	}
	l.fail(box.CheckMap(keys, values))
	return name, keys, values
}

// mapSequence reads a SequenceProto of maps, which must all have the same keys.
func (l *loader) mapSequence(message extent) (name string, maps *tensor.Dense) {
	l.fail(checkHeapSize("a sequence of maps", message.size()))
	keys, valueType, count := tensor.Ints(), tensor.Float32, 0
	var data []byte
	for f := range l.fields(message) {
		if f.number == valueName {
			name = l.text(f)
		}
		if f.number != valueMap {
			continue
		}
		_, itemKeys, values := l.mapValue(f.payload)
		if values.Type == tensor.String || count > 0 && (itemKeys.Type != keys.Type || !bytes.Equal(itemKeys.Data, keys.Data) || values.Type != valueType) {
			l.failf("the maps of a sequence must have the same keys in the same order, and numbers of one type as values")
		}
		keys, valueType, data, count = itemKeys, values.Type, append(data, values.Data...), count+1
	}
	values := tensor.NewDense(valueType, tensor.Shape{count, box.Shape(keys).Len()})
	copy(values.Data, data)
	return name, box.NewMap(tensor.MapSequence, keys, values)
}
