package npy

import (
	"archive/zip"
	"fmt"
	"hash/crc32"
	"io"
	"math"

	"github.com/ebb/ebb/internal/ir/tensor"
)

// A Rewriter is a new file whose earlier bytes can be written again.
type Rewriter interface {
	io.Writer
	io.WriterAt
}

// MatrixWriter writes a float32 matrix a row at a time, without knowing how many rows there will be.
// It starts with the header of an empty matrix, and replaces that at the end.
type MatrixWriter struct {
	file        Rewriter
	data        io.Writer
	header      Header
	placeholder []byte
	crc         uint32 // of the placeholder and the rows

	// These are set for a .npz file.
	archive *zip.Writer
	entry   *zip.FileHeader
	start   int64 // where the entry's contents start in the file
}

// NewMatrixWriter starts a .npz file with one array of the given name, or a .npy file if the name is empty.
func NewMatrixWriter(file Rewriter, name string, width int) (m *MatrixWriter, err error) {
	m = &MatrixWriter{file: file, data: file, header: Header{Type: tensor.Float32, Shape: tensor.Shape{0, width}}}
	if m.placeholder, err = m.header.encode(); err != nil {
		return nil, err
	}
	if name != "" {
		const fixedHeaderBytes, sizesFollowData, zipVersion = 30, 0x8, 20
		m.archive = zip.NewWriter(file)
		m.entry = &zip.FileHeader{Name: name + ".npy", Method: zip.Store, Flags: sizesFollowData, ReaderVersion: zipVersion, CreatorVersion: zipVersion}
		m.start = int64(fixedHeaderBytes + len(m.entry.Name))
		if m.data, err = m.archive.CreateRaw(m.entry); err != nil {
			return nil, err
		}
	}
	return m, m.write(m.placeholder)
}

func (m *MatrixWriter) write(data []byte) error {
	m.crc = crc32.Update(m.crc, crc32.IEEETable, data)
	_, err := m.data.Write(data)
	return err
}

// Add appends a row.
func (m *MatrixWriter) Add(row []float32) error {
	if width := m.header.Shape[1]; len(row) != width {
		return fmt.Errorf("a row has %d elements, in a matrix of %d columns", len(row), width)
	}
	m.header.Shape[0]++
	return m.write(tensor.Of(tensor.Shape{len(row)}, row...).Data)
}

// Close finishes the file.
func (m *MatrixWriter) Close() error {
	header, err := m.header.encode() // padding gives the header of any matrix the same length
	if err == nil && m.archive != nil {
		err = m.closeArchive(header)
	}
	if err == nil {
		_, err = m.file.WriteAt(header, m.start)
	}
	return err
}

func (m *MatrixWriter) closeArchive(header []byte) error {
	dataBytes := int64(m.header.Shape[0]) * int64(tensor.Bytes(tensor.Float32, m.header.Shape[1]))
	// The checksum of three messages of one length that are XORed together is the XOR of their checksums.
	// So the header can be exchanged in the checksum without reading the rows again.
	m.entry.CRC32 = m.crc ^ checksumWithZeros(m.placeholder, dataBytes) ^ checksumWithZeros(header, dataBytes)
	size := uint64(int64(len(header)) + dataBytes)
	m.entry.CompressedSize64, m.entry.UncompressedSize64 = size, size
	short := uint32(min(size, math.MaxUint32))
	m.entry.CompressedSize, m.entry.UncompressedSize = short, short //nolint:staticcheck // package zip copies these only when an entry starts
	return m.archive.Close()
}

// checksumWithZeros returns the CRC-32 of start followed by a number of zero bytes.
func checksumWithZeros(start []byte, count int64) uint32 {
	crc, zeros := crc32.ChecksumIEEE(start), make([]byte, 32<<10)
	for ; count > 0; count -= int64(len(zeros)) {
		crc = crc32.Update(crc, crc32.IEEETable, zeros[:min(count, int64(len(zeros)))])
	}
	return crc
}
