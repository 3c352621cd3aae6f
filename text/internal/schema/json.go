package schema

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// An object is a JSON object that remembers the order of its keys, which is the order of the answer's too.
// Other values are as encoding/json decodes them, with numbers as json.Number.
type object struct {
	keys   []string
	values map[string]any
}

func newObject() *object { return &object{values: map[string]any{}} }

func (o *object) set(key string, value any) {
	if !o.has(key) {
		o.keys = append(o.keys, key)
	}
	o.values[key] = value
}

func (o *object) has(key string) bool {
	_, found := o.values[key]
	return found
}

func (o *object) without(keys ...string) *object {
	rest := newObject()
	for _, key := range o.keys {
		if !slices.Contains(keys, key) {
			rest.set(key, o.values[key])
		}
	}
	return rest
}

func parse(source []byte) (any, error) {
	if err := json.Unmarshal(source, new(json.RawMessage)); err != nil {
		return nil, fmt.Errorf("it is not JSON: %w", err)
	}
	d := json.NewDecoder(bytes.NewReader(source))
	d.UseNumber()
	return decode(d), nil
}

// decode reads one value of a text that is known to be valid.
func decode(d *json.Decoder) any {
	token, _ := d.Token()
	switch token {
	case json.Delim('{'):
		o := newObject()
		for d.More() {
			o.set(decode(d).(string), decode(d))
		}
		_, _ = d.Token()
		return o
	case json.Delim('['):
		list := []any{}
		for d.More() {
			list = append(list, decode(d))
		}
		_, _ = d.Token()
		return list
	}
	return token
}

// spell writes a value that is neither an object nor an array as a model would, with no escapes for HTML.
func spell(scalar any) string {
	var text strings.Builder
	e := json.NewEncoder(&text)
	e.SetEscapeHTML(false)
	_ = e.Encode(scalar) // it came from JSON
	return strings.TrimSuffix(text.String(), "\n")
}

// typeOf returns the narrowest JSON Schema type of a value.
func typeOf(value any) string {
	switch value := value.(type) {
	case *object:
		return "object"
	case []any:
		return "array"
	case string:
		return "string"
	case bool:
		return "boolean"
	case json.Number:
		if f, err := value.Float64(); err == nil && f == float64(int64(f)) {
			return "integer"
		}
		return "number"
	}
	return "null"
}
