package data

import (
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"image"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/picture"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/stream"
)

type idxFile struct {
	*os.File
	data       *stream.Reader
	shape      tensor.Shape
	compressed bool
}

type idx struct {
	described
	images, labels idxFile
}

// findIDX returns the path of the file in dir that holds one part ("images" or "labels") of
// a set, or "" if there is none.
func findIDX(dir, set, part string) string {
	entries, _ := os.ReadDir(dir) // the caller reports the file as missing
	for _, e := range entries {
		if name := strings.ToLower(e.Name()); !e.IsDir() && strings.Contains(name, set) && strings.Contains(name, part) && strings.Contains(name, "idx") && name[0] != '.' {
			return filepath.Join(dir, e.Name())
		}
	}
	return ""
}

// IDXSet opens one set of a folder that is laid out as MNIST is: "train", or "t10k" for testing.
func IDXSet(dir, set string) (Dataset, error) {
	images := findIDX(dir, set, "images")
	if images == "" {
		return nil, fmt.Errorf("%s has no file like %s-images-idx3-ubyte.gz", dir, set)
	}
	return IDX(images, findIDX(dir, set, "labels"))
}

// IDX opens grey pictures and their labels in MNIST's format, gzipped or not.
func IDX(images, labels string) (Dataset, error) {
	if labels == "" {
		return nil, fmt.Errorf("%s has no file of labels beside it", images)
	}
	d := new(idx)
	err := errors.Join(d.images.open(images, 3), d.labels.open(labels, 1))
	if err == nil && d.images.shape[0] != d.labels.shape[0] {
		err = fmt.Errorf("%s has %d pictures, but %s has %d labels", images, d.images.shape[0], labels, d.labels.shape[0])
	}
	if err != nil {
		_ = d.Close() // this fails for a file that was never opened
		return nil, err
	}
	d.info = Info{
		Examples: d.images.shape[0], Sequential: d.images.compressed || d.labels.compressed,
		Columns: []Column{{"x", ebb.Uint8, append([]int{1}, d.images.shape[1:]...), true}, {Name: "label", Type: ebb.Int64}},
	}
	return d, nil
}

// openIDX opens IDX files for a model, which may need the pictures in another form.
func openIDX(ctx context.Context, images, labels string, o *Options) (Dataset, error) {
	opened, err := IDX(images, labels)
	if err != nil {
		return nil, err
	}
	d, set := opened.(*idx), opened
	if o.Strict {
		set, err = withCheckedClasses(ctx, set, o, d.readLabel, exampleNumber)
	}
	channels, size, channelsLast, isPicture := picture.Axes(o.input().Shape)
	stored := image.Pt(d.images.shape[2], d.images.shape[1])
	differs := channels != 1 || channelsLast || min(size.X, size.Y) > 0 && size != stored || o.input().Type == ebb.Uint8
	if err == nil && (o.Pictures.given() || o.Strict && isPicture && differs) {
		set, err = asPictures(set, o)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", images, err), d.Close())
	}
	return set, nil
}

func (f *idxFile) open(name string, rank int) (err error) {
	if f.File, err = os.Open(name); err != nil {
		return err
	}
	header := make([]byte, 4+4*rank)
	f.data = stream.At(f.File)
	if f.data.Read(header[:2], 0) == nil && string(header[:2]) == "\x1f\x8b" {
		f.compressed, f.data = true, stream.Sequential(func() (io.Reader, error) { return gzip.NewReader(io.NewSectionReader(f.File, 0, 1<<62)) })
	}
	if err := f.data.Read(header, 0); err != nil || binary.BigEndian.Uint32(header) != 0x800+uint32(rank) {
		return fmt.Errorf("%s is not an IDX file of bytes with %d axes", name, rank)
	}
	for axis := range rank {
		f.shape = append(f.shape, int(binary.BigEndian.Uint32(header[4+4*axis:])))
	}
	// Reading the last byte detects a truncated download now, rather than at the end of an epoch.
	err = errors.Join(f.shape.Check(), checkExample(f.shape[1:]))
	if err == nil {
		err = f.data.Read(header[:1], int64(len(header)+f.shape.Len()-1))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func (f *idxFile) read(dst []byte, example int) error {
	if err := f.data.Read(dst, int64(4+4*len(f.shape)+example*len(dst))); err != nil {
		return fmt.Errorf("%s: %w", f.Name(), err)
	}
	return nil
}

func (d *idx) Read(example int, columns [][]byte) error {
	return errors.Join(d.images.read(columns[0], example), d.readLabel(example, columns[1]))
}

func (d *idx) readLabel(example int, label []byte) error {
	err := d.labels.read(label[:1], example)
	setLabel(label, int(label[0]))
	return err
}

func (d *idx) Close() error { return errors.Join(d.images.Close(), d.labels.Close()) }
