package npy

import (
	"archive/zip"
	"io"

	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Write writes an array as a .npy file. A type that NumPy lacks becomes float32 or int8.
func Write(w io.Writer, d *tensor.Dense) error {
	h := Header{Type: d.Type, Shape: d.Shape}
	switch {
	case d.Type == tensor.String:
		return writeStrings(w, box.OpenStrings(d.Data))
	case d.Type == tensor.BFloat16 || tensor.IsTinyFloat(d.Type):
		h.Type = tensor.Float32
	case tensor.Bits(d.Type) < 8:
		h.Type = tensor.Int8
	}
	header, err := h.encode()
	if err == nil {
		_, err = w.Write(header)
	}
	if err == nil && h.Type == d.Type {
		_, err = w.Write(d.Data)
		return err
	}
	for rest := d.Data; err == nil && len(rest) > 0; {
		n := min(chunkElements, len(rest)/d.Type.Size())
		part := tensor.Dense{Type: d.Type, Shape: tensor.Shape{n}, Data: rest[:n*d.Type.Size()]}
		_, err = w.Write(part.To(h.Type).Data)
		rest = rest[len(part.Data):]
	}
	return err
}

// Archive writes a .npz file.
type Archive struct{ zip *zip.Writer }

// NewArchive starts an archive, which must be closed.
func NewArchive(w io.Writer) Archive { return Archive{zip.NewWriter(w)} }

// Add writes one array, uncompressed.
func (a Archive) Add(name string, d *tensor.Dense) error {
	w, err := a.zip.CreateHeader(&zip.FileHeader{Name: name + ".npy", Method: zip.Store})
	if err != nil {
		return err
	}
	return Write(w, d)
}

// Close finishes the archive.
func (a Archive) Close() error { return a.zip.Close() }
