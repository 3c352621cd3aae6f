package jinja

import (
	"bytes"
	"encoding/json"
	"math"

	"github.com/go-json-experiment/json/jsontext"
)

// An Object is a mapping whose order matters, since a template may print it.
type Object []Member

// A Member is a key of an [Object] with its value.
type Member struct {
	Name  string
	Value any
}

// An importer turns Go's values into a template's, and measures them.
type importer struct{ size int }

func (in *importer) value(v any) value {
	in.size += itemBytes / 2
	switch v := v.(type) {
	case nil, bool, int:
		return v
	case string:
		in.size += len(v)
		return plain(v)
	case Text:
		in.size += len(v.String)
		return Text{String: v.String, Trusted: v.Trusted}
	case []any:
		l := &list{items: make([]value, len(v))}
		for i, item := range v {
			l.items[i] = in.value(item)
		}
		return l
	case Object:
		m := &mapping{}
		for _, member := range v {
			m.keys, m.values = append(m.keys, in.value(member.Name)), append(m.values, in.value(member.Value))
		}
		return m
	}
	encoded, err := json.Marshal(v)
	if err != nil {
		fail("%w", err)
	}
	return in.decode(jsontext.NewDecoder(bytes.NewReader(encoded), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)))
}

// decode keeps the order of an object's keys, and the difference between 1 and 1.0.
func (in *importer) decode(d *jsontext.Decoder) value {
	t, err := d.ReadToken()
	if err != nil {
		fail("%w", err)
	}
	if d.StackDepth() > maxNesting {
		fail("a variable is nested over %d levels deep", maxNesting)
	}
	in.size += itemBytes / 2
	var container value
	switch t.Kind() {
	case 'n':
		return nil
	case 't', 'f':
		return t.Bool()
	case '"':
		return in.value(t.String())
	case '0':
		return parseNumber(t.String())
	case '[':
		l := &list{}
		for d.PeekKind() != ']' {
			l.items = append(l.items, in.decode(d))
		}
		container = l
	default:
		m, unlimited := &mapping{}, &state{maxSteps: math.MaxInt, maxBytes: math.MaxInt}
		for d.PeekKind() != '}' {
			unlimited.store(m, in.decode(d), in.decode(d))
		}
		container = m
	}
	_, _ = d.ReadToken() // the closing bracket, which PeekKind has seen
	return container
}
