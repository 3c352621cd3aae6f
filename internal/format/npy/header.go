// Package npy reads and writes NumPy's .npy and .npz files as streams, so that an array
// is never held in memory twice.
//
// It does not use sbinet/npyio, even for headers. As of v0.14, that library allocates whatever
// length a header claims, panics on some damaged headers, and rejects version 3 of the format.
package npy

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/ebb/ebb/internal/ir/tensor"
)

const (
	magic     = "\x93NUMPY"
	maxHeader = 1 << 16
)

var types = map[string]tensor.DType{
	"b1": tensor.Bool, "f2": tensor.Float16, "f4": tensor.Float32, "f8": tensor.Float64,
	"i1": tensor.Int8, "i2": tensor.Int16, "i4": tensor.Int32, "i8": tensor.Int64,
	"u1": tensor.Uint8, "u2": tensor.Uint16, "u4": tensor.Uint32, "u8": tensor.Uint64,
	"c8": tensor.Complex64, "c16": tensor.Complex128,
}

// Header describes an array.
type Header struct {
	Type  tensor.DType
	Shape tensor.Shape

	bigEndian, columnMajor bool
	size                   int // the length of the header itself, in bytes
	width                  int // the characters in each element of a string array
}

var (
	descrField = regexp.MustCompile(`['"]descr['"]\s*:\s*['"]([<>|=]?)([^'"]*)['"]`)
	orderField = regexp.MustCompile(`['"]fortran_order['"]\s*:\s*(True|False)`)
	shapeField = regexp.MustCompile(`['"]shape['"]\s*:\s*\(([^)]*)\)`)

	errShortHeader = errors.New("the file ends inside its header")
)

func readHeader(r io.Reader) (h Header, err error) {
	var start [12]byte
	n, _ := io.ReadFull(r, start[:10])
	switch {
	case n == 0:
		return h, errors.New("the file is empty")
	case !strings.HasPrefix(magic, string(start[:min(n, len(magic))])):
		return h, errors.New("not a NumPy file: save the array with numpy.save or numpy.savez")
	case n < 10:
		return h, errShortHeader
	case start[6] < 1 || start[6] > 3:
		return h, fmt.Errorf("version %d of the .npy format is not supported", start[6])
	case start[6] > 1:
		if _, err := io.ReadFull(r, start[10:]); err != nil {
			return h, errShortHeader
		}
		n = len(start)
	}
	length := binary.LittleEndian.Uint32(start[8:])
	if length > maxHeader {
		return h, fmt.Errorf("its header is over the limit of %d bytes", maxHeader)
	}
	text := make([]byte, length)
	if _, err := io.ReadFull(r, text); err != nil {
		return h, errShortHeader
	}
	h.size = n + len(text)
	err = h.parse(string(text))
	return h, err
}

func (h *Header) parse(text string) error {
	descr, order, shape := descrField.FindStringSubmatch(text), orderField.FindStringSubmatch(text), shapeField.FindStringSubmatch(text)
	switch {
	case order == nil || shape == nil:
		return errors.New("its header is damaged")
	case descr == nil:
		return errors.New("it holds records, not plain numbers")
	case strings.HasPrefix(descr[2], "O"):
		return errors.New("it holds Python objects, not numbers: convert it with astype")
	}
	h.Type = types[descr[2]]
	if width, err := strconv.Atoi(strings.TrimPrefix(descr[2], "U")); strings.HasPrefix(descr[2], "U") && err == nil && width > 0 && width <= maxHeader {
		h.Type, h.width = tensor.String, width
	} else if h.Type == tensor.Invalid {
		return fmt.Errorf("its elements of type %q are not supported", descr[2])
	}
	h.bigEndian, h.columnMajor, h.Shape = descr[1] == ">", order[1] == "True", tensor.Shape{}
	for size := range strings.FieldsSeq(strings.ReplaceAll(shape[1], ",", " ")) {
		d, err := strconv.Atoi(strings.TrimSuffix(size, "L")) // Python 2's long integers
		if err != nil {
			return fmt.Errorf("its shape %q is damaged", shape[1])
		}
		h.Shape = append(h.Shape, d)
	}
	return h.Shape.Check()
}

func (h *Header) encode() ([]byte, error) {
	descr := fmt.Sprint("U", h.width)
	for code, t := range types {
		if t == h.Type {
			descr = code
		}
	}
	if descr == "U0" {
		return nil, fmt.Errorf("NumPy has no type %v", h.Type)
	}
	var sizes strings.Builder
	for _, d := range h.Shape {
		fmt.Fprintf(&sizes, "%d, ", d)
	}
	text := fmt.Sprintf("{'descr': '<%s', 'fortran_order': False, 'shape': (%s), }", descr, sizes.String())
	text += strings.Repeat(" ", 63-(10+len(text))%64) + "\n"
	return append(binary.LittleEndian.AppendUint16([]byte(magic+"\x01\x00"), uint16(len(text))), text...), nil
}
