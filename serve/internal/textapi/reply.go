package textapi

import (
	"bufio"
	"cmp"
	"encoding/json"
	"io"
	"slices"

	"github.com/ebb/ebb/text"
)

// Reply is a JSON list, perhaps inside an object. Its items are encoded one at a time, so that
// its text never exists whole.
type Reply struct {
	// Tokens sums the texts' tokens, and Truncated counts the texts that lost their ends.
	Tokens, Truncated int

	before, after string
	length        int
	item          func(i int) any
}

// listOf returns a reply with an item for each result.
func listOf[T any](results []T, item func(i int, result T) any) *Reply {
	return &Reply{length: len(results), item: func(i int) any { return item(i, results[i]) }}
}

func (r *Reply) count(usage text.Usage) {
	r.Tokens += usage.Tokens
	if usage.Truncated {
		r.Truncated++
	}
}

// Write writes the reply's JSON.
func (r *Reply) Write(w io.Writer) error {
	out := bufio.NewWriterSize(w, 16<<10)
	return cmp.Or(writeValue(out, r), out.Flush())
}

// An object is a JSON object whose members keep their order, and may be a [Reply].
type object []field

type field struct {
	name  string
	value any
}

func (o object) with(more ...field) object { return slices.Concat(o, more) }

func (o object) inList() *Reply { return &Reply{length: 1, item: func(int) any { return o }} }

func (o object) write(out *bufio.Writer) error {
	_ = out.WriteByte('{') // a bufio.Writer keeps its first error for later calls
	for i, f := range o {
		if i > 0 {
			_ = out.WriteByte(',')
		}
		if err := cmp.Or(writeValue(out, f.name), out.WriteByte(':'), writeValue(out, f.value)); err != nil {
			return err
		}
	}
	return out.WriteByte('}')
}

// writeValue writes a Reply or an object item by item, and anything else whole.
func writeValue(out *bufio.Writer, value any) error {
	if o, isObject := value.(object); isObject {
		return o.write(out)
	}
	r, isList := value.(*Reply)
	if !isList {
		encoded, err := json.Marshal(value)
		if err == nil {
			_, err = out.Write(encoded)
		}
		return err
	}
	_, _ = out.WriteString(r.before + "[") // a bufio.Writer keeps its first error for later calls
	for i := range r.length {
		if i > 0 {
			_ = out.WriteByte(',')
		}
		if err := writeValue(out, r.item(i)); err != nil {
			return err
		}
	}
	_, err := out.WriteString("]" + r.after)
	return err
}
