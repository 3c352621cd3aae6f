package oip

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"strconv"

	"github.com/ebb/ebb/internal/ir/tensor"
)

const batchElements = 512

// elements reads a list of elements, flat or nested, and writes them in their binary form.
// It returns how many there were, and fails as soon as there are more than limit.
func (s *scanner) elements(w io.Writer, t tensor.DType, limit int) (count int, err error) {
	batch, depth := make([]byte, 0, 8*batchElements), 0
	var item func() error
	item = func() error {
		next, err := s.peek()
		if err != nil {
			return err
		}
		if next == '[' || depth == 0 {
			depth++
			if depth > maxDepth {
				return errDeep
			}
			err = s.list('[', ']', item)
			depth--
			return err
		}
		count++
		if count > limit {
			return fmt.Errorf("it has more than the %d elements of its shape", limit)
		}
		batch, err = s.element(batch, t, next)
		if err != nil {
			return fmt.Errorf("element %d: %w", count-1, err)
		}
		if len(batch) > 8*(batchElements-1) {
			_, err = w.Write(batch)
			batch = batch[:0]
		}
		return err
	}
	err = item()
	if err == nil {
		_, err = w.Write(batch)
	}
	return count, err
}

var errLongString = fmt.Errorf("a string is over the limit of %d bytes", maxStringBytes)

// element appends the binary form of one element, whose text starts with the byte first.
func (s *scanner) element(dst []byte, t tensor.DType, first byte) ([]byte, error) {
	if first == '"' && tensor.IsFloat(t) {
		return s.quotedFloat(dst, t)
	}
	if (first == '"') != (t == tensor.String) || first == '{' {
		return nil, fmt.Errorf("what starts with %q is not a valid %s", first, typeNames[t])
	}
	if t == tensor.String {
		var text string
		_, err := s.unmarshal(&text, maxStringBytes, errLongString)
		return append(binary.LittleEndian.AppendUint32(dst, uint32(len(text))), text...), err
	}
	literal, err := s.literal()
	if err != nil {
		return nil, err
	}
	bits, ok := parse(literal, t)
	if !ok {
		return nil, fmt.Errorf("%.40q is not a valid %s", literal, typeNames[t])
	}
	return binary.LittleEndian.AppendUint64(dst, bits)[:len(dst)+t.Size()], nil
}

// quotedFloat appends a float that strict JSON can spell only as a string.
func (s *scanner) quotedFloat(dst []byte, t tensor.DType) ([]byte, error) {
	var text string
	if _, err := s.unmarshal(&text, maxStringBytes, errLongString); err != nil {
		return nil, err
	}
	if text != "NaN" && text != "Infinity" && text != "-Infinity" {
		return nil, fmt.Errorf("the string %.40q is not a valid %s", text, typeNames[t])
	}
	bits, _ := parse([]byte(text), t)
	return binary.LittleEndian.AppendUint64(dst, bits)[:len(dst)+t.Size()], nil
}

func isSigned(t tensor.DType) bool {
	return t == tensor.Int8 || t == tensor.Int16 || t == tensor.Int32 || t == tensor.Int64
}

// parse returns the bits of a number or boolean as an element of type t, and whether it is valid.
func parse(literal []byte, t tensor.DType) (uint64, bool) {
	switch {
	case t == tensor.Float32:
		x, err := strconv.ParseFloat(string(literal), 32)
		return uint64(math.Float32bits(float32(x))), err == nil
	case tensor.IsFloat(t):
		x, err := strconv.ParseFloat(string(literal), 64)
		var bits [1]uint64
		tensor.Convert(t, tensor.Raw(bits[:])[:t.Size()], tensor.Float64, tensor.Raw([]float64{x}))
		return bits[0], err == nil
	case t == tensor.Bool:
		if text := string(literal); text == "true" || text == "1" {
			return 1, true
		}
		return 0, string(literal) == "false" || string(literal) == "0"
	}
	text := string(literal)
	if x, err := strconv.ParseFloat(text, 64); err == nil && x == math.Trunc(x) && math.Abs(x) < 1<<53 {
		text = strconv.FormatInt(int64(x), 10) // some clients write 3 as 3.0
	}
	if isSigned(t) {
		x, err := strconv.ParseInt(text, 10, 8*t.Size())
		return uint64(x), err == nil
	}
	x, err := strconv.ParseUint(text, 10, 8*t.Size())
	return x, err == nil
}

// writeNumbers writes elements as the items of a JSON list.
func writeNumbers(w *bufio.Writer, t tensor.DType, data []byte, strict bool) error {
	size := t.Size()
	for first := 0; first < len(data); first += batchElements * size {
		part := data[first:min(len(data), first+batchElements*size)]
		wide := t
		if tensor.IsHalf(t) {
			halves := tensor.Dense{Type: t, Shape: tensor.Shape{len(part) / size}, Data: part}
			wide, part = tensor.Float32, halves.To(tensor.Float32).Data
		}
		for i := 0; i < len(part); i += wide.Size() {
			text := w.AvailableBuffer()
			if first+i > 0 {
				text = append(text, ',')
			}
			var bits [8]byte
			copy(bits[:], part[i:i+wide.Size()])
			if _, err := w.Write(format(text, binary.LittleEndian.Uint64(bits[:]), wide, strict)); err != nil {
				return err
			}
		}
	}
	return nil
}

// format appends the JSON text of the element with the given bits.
func format(dst []byte, bits uint64, t tensor.DType, strict bool) []byte {
	x := math.Float64frombits(bits)
	switch unusedBits := 64 - 8*t.Size(); {
	case t == tensor.Bool:
		return strconv.AppendBool(dst, bits != 0)
	case isSigned(t):
		return strconv.AppendInt(dst, int64(bits<<unusedBits)>>unusedBits, 10)
	case !tensor.IsFloat(t):
		return strconv.AppendUint(dst, bits, 10)
	case t == tensor.Float32:
		x = float64(math.Float32frombits(uint32(bits)))
	}
	word := "NaN"
	switch {
	case math.IsInf(x, 1):
		word = "Infinity"
	case math.IsInf(x, -1):
		word = "-Infinity"
	case !math.IsNaN(x):
		return strconv.AppendFloat(dst, x, 'g', -1, 8*t.Size())
	}
	if strict {
		return strconv.AppendQuote(dst, word)
	}
	return append(dst, word...)
}
