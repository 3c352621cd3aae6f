package oip

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"strconv"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
)

const batchElements = 512

// elements reads a list of elements, flat or nested, and writes them in their binary form.
// It returns how many there were, and stops when there are more than most.
func (s *scanner) elements(w io.Writer, t ebb.DType, most int) (count int, err error) {
	batch, depth := make([]byte, 0, 8*batchElements), 0
	var item func() error
	item = func() error {
		next, err := s.peek()
		if err != nil {
			return err
		}
		if next == '[' || depth == 0 {
			if depth++; depth > mostDepth {
				return errDeep
			}
			err = s.list('[', ']', item)
			depth--
			return err
		}
		if count++; count > most {
			return fmt.Errorf("it has more than the %d elements of its shape", most)
		}
		if batch, err = s.element(batch, t, next); err != nil {
			return fmt.Errorf("element %d: %w", count-1, err)
		}
		if len(batch) > 8*(batchElements-1) {
			_, err = w.Write(batch)
			batch = batch[:0]
		}
		return err
	}
	if err = item(); err == nil {
		_, err = w.Write(batch)
	}
	return count, err
}

var errLongString = fmt.Errorf("a string is over the limit of %d bytes", mostString)

func (s *scanner) element(dst []byte, t ebb.DType, first byte) ([]byte, error) {
	if (first == '"') != (t == ebb.String) || first == '{' {
		return nil, fmt.Errorf("what starts with %q is no %s", first, typeNames[t])
	}
	if t == ebb.String {
		var text string
		_, err := s.unmarshal(&text, mostString, errLongString)
		return append(binary.LittleEndian.AppendUint32(dst, uint32(len(text))), text...), err
	}
	word, err := s.word()
	if err != nil {
		return nil, err
	}
	bits, ok := parse(word, t)
	if !ok {
		return nil, fmt.Errorf("%.40q is no %s", word, typeNames[t])
	}
	return binary.LittleEndian.AppendUint64(dst, bits)[:len(dst)+t.Size()], nil
}

func isSigned(t ebb.DType) bool {
	return t == ebb.Int8 || t == ebb.Int16 || t == ebb.Int32 || t == ebb.Int64
}

// parse returns an element's bits.
func parse(word []byte, t ebb.DType) (uint64, bool) {
	switch {
	case t == ebb.Float32:
		x, err := strconv.ParseFloat(string(word), 32)
		return uint64(math.Float32bits(float32(x))), err == nil
	case tensor.IsFloat(t):
		x, err := strconv.ParseFloat(string(word), 64)
		var bits [1]uint64
		tensor.Convert(t, tensor.Raw(bits[:])[:t.Size()], ebb.Float64, tensor.Raw([]float64{x}))
		return bits[0], err == nil
	case t == ebb.Bool:
		if text := string(word); text == "true" || text == "1" {
			return 1, true
		}
		return 0, string(word) == "false" || string(word) == "0"
	}
	text := string(word)
	if x, err := strconv.ParseFloat(text, 64); err == nil && x == math.Trunc(x) && math.Abs(x) < 1<<53 {
		text = strconv.FormatInt(int64(x), 10) // some writers spell 3 as 3.0
	}
	if isSigned(t) {
		x, err := strconv.ParseInt(text, 10, 8*t.Size())
		return uint64(x), err == nil
	}
	x, err := strconv.ParseUint(text, 10, 8*t.Size())
	return x, err == nil
}

// writeNumbers writes elements as the items of a JSON list.
func writeNumbers(w *bufio.Writer, t ebb.DType, data []byte) error {
	size := t.Size()
	for first := 0; first < len(data); first += batchElements * size {
		part := data[first:min(len(data), first+batchElements*size)]
		wide := t
		if tensor.IsHalf(t) {
			halves := tensor.Dense{Type: t, Shape: tensor.Shape{len(part) / size}, Data: part}
			wide, part = ebb.Float32, halves.To(ebb.Float32).Data
		}
		for i := 0; i < len(part); i += wide.Size() {
			text := w.AvailableBuffer()
			if first+i > 0 {
				text = append(text, ',')
			}
			var bits [8]byte
			copy(bits[:], part[i:i+wide.Size()])
			if _, err := w.Write(format(text, binary.LittleEndian.Uint64(bits[:]), wide)); err != nil {
				return err
			}
		}
	}
	return nil
}

func format(dst []byte, bits uint64, t ebb.DType) []byte {
	x := math.Float64frombits(bits)
	switch spare := 64 - 8*t.Size(); {
	case t == ebb.Bool:
		return strconv.AppendBool(dst, bits != 0)
	case isSigned(t):
		return strconv.AppendInt(dst, int64(bits<<spare)>>spare, 10)
	case !tensor.IsFloat(t):
		return strconv.AppendUint(dst, bits, 10)
	case t == ebb.Float32:
		x = float64(math.Float32frombits(uint32(bits)))
	}
	switch { // JSON has no words for these, so they are Python's
	case math.IsInf(x, 1):
		return append(dst, "Infinity"...)
	case math.IsInf(x, -1):
		return append(dst, "-Infinity"...)
	}
	return strconv.AppendFloat(dst, x, 'g', -1, 8*t.Size())
}
