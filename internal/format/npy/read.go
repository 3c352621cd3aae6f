package npy

import (
	"archive/zip"
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/ir/tensor"
)

const chunkElements = 4 << 10

// File is an open .npy or .npz file. The format is detected from its contents, not its name.
type File struct {
	Arrays []*Array
	file   *os.File
}

// Array is an array whose header has been read, but whose elements have not.
type Array struct {
	Header
	// Name is its name in an archive, or "".
	Name string

	label  string                    // names the array in errors
	body   func() (io.Reader, error) // returns a reader at the first element
	stored io.ReaderAt               // the header and elements of an uncompressed array in an archive; otherwise nil
}

// Stream returns an array whose row-major, little-endian elements come from r.
func Stream(label string, t tensor.DType, shape tensor.Shape, r io.Reader) *Array {
	return &Array{Header: Header{Type: t, Shape: shape}, label: label, body: func() (io.Reader, error) { return r, nil }}
}

// Open reads the headers of a file's arrays.
func Open(name string) (*File, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	f := &File{file: file}
	if err := f.list(name); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", name, err), file.Close())
	}
	return f, nil
}

// Close closes the file.
func (f *File) Close() error { return f.file.Close() }

func (f *File) list(name string) error {
	info, err := f.file.Stat()
	if err != nil {
		return err
	}
	r := bufio.NewReader(f.file)
	switch start, _ := r.Peek(2); {
	case info.IsDir():
		return errors.New("it is a folder, not a file")
	case string(start) == "PK" && !info.Mode().IsRegular():
		return errors.New("an archive cannot be read from a pipe: save it to a file first")
	case string(start) == "PK":
		return f.listArchive(name, info.Size())
	}
	a := &Array{label: name, body: func() (io.Reader, error) { return r, nil }}
	a.Header, err = readHeader(r)
	if err == nil && info.Mode().IsRegular() {
		err = a.checkSize(uint64(info.Size()))
	}
	f.Arrays = []*Array{a}
	return err
}

func (h *Header) checkSize(fileSize uint64) error {
	switch has, needs := fileSize-uint64(h.size), uint64(tensor.Bytes(h.Type, h.Shape.Len())*max(4*h.width, 1)); {
	case has < needs:
		return fmt.Errorf("it is cut short: %v%v takes %d bytes, and it has %d", h.Type, h.Shape, needs, has)
	case has > needs:
		return fmt.Errorf("it has %d bytes after its array of %v%v: save one array to a file, or use numpy.savez", has-needs, h.Type, h.Shape)
	}
	return nil
}

func (f *File) listArchive(name string, size int64) error {
	archive, err := zip.NewReader(f.file, size)
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) { // names are never used as paths
		return fmt.Errorf("the archive is damaged or cut short: %w", err)
	}
	for _, entry := range archive.File {
		if !strings.EqualFold(path.Ext(entry.Name), ".npy") || strings.HasPrefix(entry.Name, "__MACOSX/") {
			continue
		}
		a := &Array{Name: entry.Name[:len(entry.Name)-len(".npy")]}
		a.label = fmt.Sprintf("%s: array %q", name, a.Name)
		if start, err := entry.DataOffset(); err == nil && entry.Method == zip.Store {
			a.stored = io.NewSectionReader(f.file, start, size-start)
		}
		a.body = func() (io.Reader, error) {
			r, err := entry.Open() // the reader holds no resource, so it need not be closed
			if err == nil {
				a.Header, err = readHeader(r)
			}
			return r, err
		}
		_, err = a.body()
		if err == nil {
			err = a.checkSize(entry.UncompressedSize64)
		}
		if err != nil {
			return fmt.Errorf("array %q: %w", a.Name, err)
		}
		f.Arrays = append(f.Arrays, a)
	}
	if len(f.Arrays) == 0 {
		return errors.New("the archive holds no NumPy array")
	}
	return nil
}

// Read fills dst with the elements in row-major order, converted to a type. It refuses a
// value that an integer or a bool cannot hold. Call it only once for each array.
func (a *Array) Read(dst []byte, to tensor.DType) error {
	r, err := a.body()
	if err == nil {
		err = a.decode(r, dst, to)
	}
	if err == nil {
		_, err = io.Copy(io.Discard, io.LimitReader(r, 1)) // package zip verifies the checksum on reaching the end
	}
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		err = errors.New("it is cut short")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", a.label, err)
	}
	return nil
}

func (a *Array) decode(r io.Reader, dst []byte, to tensor.DType) error {
	if a.Type == to && to != tensor.Bool && to != tensor.String && !a.bigEndian && !a.columnMajor {
		_, err := io.ReadFull(r, dst)
		return err
	}
	if !tensor.Convertible(a.Type) || !tensor.Convertible(to) {
		return fmt.Errorf("its elements of type %v cannot become %v", a.Type, to)
	}
	total, size := a.Shape.Len(), to.Size()
	rawBuffer, convertedBuffer := tensor.Aligned(chunkElements*a.Type.Size()), tensor.Aligned(chunkElements*size)
	columns := tensor.RowMajor(a.Shape).Permute(a.reversedAxes())
	for first := 0; first < total; first += chunkElements {
		n := min(chunkElements, total-first)
		raw, converted := rawBuffer[:n*a.Type.Size()], convertedBuffer[:n*size]
		if _, err := io.ReadFull(r, raw); err != nil {
			return err
		}
		if err := a.convert(converted, to, raw); err != nil {
			return err
		}
		if !a.columnMajor {
			copy(dst[first*size:], converted)
			continue
		}
		for i := range n {
			copy(dst[columns.Offset(first+i)*size:][:size], converted[i*size:])
		}
	}
	return nil
}

// convert converts elements from the file's type and byte order, and may overwrite raw. It fails
// if converting to an integer or a bool changes a value.
func (a *Array) convert(dst []byte, to tensor.DType, raw []byte) error {
	from := a.Type
	for i := 0; a.bigEndian && i < len(raw); i += from.Size() {
		slices.Reverse(raw[i : i+from.Size()])
	}
	if from == tensor.Bool {
		tensor.Convert(from, raw, tensor.Uint8, raw) // any byte but 0 is true
	}
	tensor.Convert(to, dst, from, raw)
	if tensor.IsFloat(to) || tensor.IsTinyFloat(to) || to == from {
		return nil
	}
	shape := tensor.Shape{len(raw) / from.Size()}
	before, after := &tensor.Dense{Type: from, Shape: shape, Data: raw}, &tensor.Dense{Type: to, Shape: shape, Data: dst}
	original, converted := tensor.Values[float64](before), tensor.Values[float64](after)
	for i := range original {
		if original[i] != converted[i] {
			return fmt.Errorf("its value %v cannot become %v", original[i], to)
		}
	}
	return nil
}
