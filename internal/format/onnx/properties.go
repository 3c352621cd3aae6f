package onnx

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
)

// ReadProperties returns some of the metadata_props of a model's file. The others are not read, however large they are.
func ReadProperties(name string, keys ...string) (map[string]string, error) {
	file, err := diskFolder(filepath.Dir(name))(filepath.ToSlash(filepath.Base(name)))
	if err != nil {
		return nil, err
	}
	w, properties := newWire(file), map[string]string{}
	for property := range w.fields(extent{0, file.Size}) {
		if property.number != modelProperty {
			continue
		}
		key, value := "", field{}
		for f := range w.fields(property.payload) {
			switch f.number {
			case propertyKey:
				key = w.text(f)
			case propertyValue:
				value = f
			}
		}
		if slices.Contains(keys, key) {
			properties[key] = w.text(value)
		}
	}
	if err := errors.Join(w.err, file.Close()); err != nil {
		return nil, fmt.Errorf("%s: its metadata: %w", name, err)
	}
	return properties, nil
}
