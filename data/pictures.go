package data

import (
	"context"
	"errors"
	"fmt"
	"image"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/picture"
)

// pictures is a data set of picture files, whose labels are their folders or their masks.
type pictures struct {
	described
	o         *Options
	files     *fileList
	format    pixelFormat
	readLabel func(example int, label []byte) error

	decodingBytes int64 // the most that one picture takes
	damaged       int   // the files that are named as pictures, but cannot be read
	firstDamaged  string
	firstSize     image.Point
	firstName     string
	oldColours    sync.Once
	replaced      map[int]bool // the examples that could not be read after all
}

// Pictures opens a folder that has a subfolder of PNG, JPEG, WebP, BMP, TIFF or GIF files for each class, at any depth.
// Classes are numbered in the order of the subfolders' names. Pictures are read as by [DecodePicture] and [Pixels].
//
// It reads the header of every picture, to find the memory that decoding takes. The pictures' column
// is Uint8 marked as Pixels, or Float32 from 0 to 1 if some picture has 16 bits in each channel.
// Reading a damaged picture fails. To skip those, use [Open] with [Options.Strict].
func Pictures(dir string, channels, height, width int) (Dataset, error) {
	shape := []int{channels, height, width}
	if err := checkPicture(shape); err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	return openPictures(context.Background(), dir, &Options{Inputs: []Column{{Shape: shape}}})
}

func newPictures(ctx context.Context, dir string, o *Options) (p *pictures, err error) {
	p = &pictures{o: o, replaced: map[int]bool{}}
	p.format, err = newPixelFormat(o, image.Point{})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	p.files, err = listFiles(ctx, dir, o.Pictures.Masks, p.skip)
	return p, err
}

func openPictures(ctx context.Context, dir string, o *Options) (Dataset, error) {
	p, err := newPictures(ctx, dir, o)
	if err != nil {
		return nil, err
	}
	t, folders := newTally(o), []string(nil)
	err = p.files.filter(func(i int) (bool, error) {
		name := p.files.name(i)
		folder, rest, inFolder := strings.Cut(name, "/")
		switch {
		case !inFolder:
			p.info.Source.skip("%s: it is in no class's folder", name)
			return false, nil
		case t.ignores(folder):
			p.info.Source.skip("%s: its class is ignored", name)
			return false, nil
		case o.Version1 && !isVersion1Picture(rest):
			p.info.Source.skip("%s: the old reading leaves it out", name)
			return false, nil
		case len(folders) == 0 || folders[len(folders)-1] != folder:
			folders = append(folders, folder)
		}
		usable, err := p.check(ctx, i)
		if usable && !t.count(folder, 1) {
			err = errors.Join(err, t.add(folder, name))
		}
		return usable, err
	})
	if err == nil && len(t.labels) == 0 {
		return nil, fmt.Errorf("%s has no folder of pictures: it needs one for each class%s", dir, p.firstReason())
	}
	if err == nil {
		err = p.assignFolders(t, folders)
	}
	if err == nil {
		err = p.finish(Column{Name: "label", Type: ebb.Int64})
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	p.readLabel = func(example int, label []byte) error {
		folder, _, _ := strings.Cut(p.files.name(example), "/")
		setLabel(label, t.labels[folder].class)
		return nil
	}
	return p, nil
}

func (p *pictures) firstReason() string {
	if p.info.Source.Skipped == 0 {
		return ""
	}
	return fmt.Sprintf(" (%s)", p.info.Source.Reasons[0])
}

var partNames = []string{"train", "training", "test", "testing", "val", "valid", "validation", "dev", "eval"}

// assignFolders numbers the classes. Folders lists all that have files, whether or not those are pictures.
func (p *pictures) assignFolders(t *tally, folders []string) error {
	var classes []string
	for _, folder := range folders {
		if t.labels[folder] == nil {
			p.o.warn(fmt.Sprintf("%s: the folder %q has no picture that can be read, so it is no class", p.files.dir, folder))
			continue
		}
		classes = append(classes, folder)
		if p.o.Strict {
			if err := t.variants.add(folder, t); err != nil {
				return err
			}
		}
	}
	nested := func(folder string) bool { return strings.Count(t.labels[folder].where, "/") > 1 && !t.keeps(folder) }
	if i := slices.IndexFunc(classes, func(folder string) bool { return nested(folder) && (isOneOf(folder, partNames) || len(classes) == 1) }); i >= 0 {
		err := fmt.Errorf("the folder %q seems to hold the classes, rather than to be one: give it to --data, or make it a class with --keep-label %[1]q", classes[i])
		if err := p.o.doubt(err); err != nil {
			return err
		}
	}
	// A folder's name is never an index, so the folders 1, 10 and 2 are the classes 0, 1 and 2.
	t.namesOnly = true
	return t.assign(&p.info, nil)
}

// skip records a file that cannot be read.
func (p *pictures) skip(name string, err error) {
	if pathErr, is := errors.AsType[*fs.PathError](err); is {
		err = pathErr.Err
	}
	p.info.Source.skip("%s: %v", name, err)
	if picture.HasSuffix(name) || !errors.Is(err, picture.ErrFormat) {
		p.damaged++
		if p.damaged == 1 {
			p.firstDamaged = fmt.Sprintf("%s: %v", name, err)
		}
	}
}

// withHeader calls use with the header of a picture.
func (p *pictures) withHeader(file string, use func(*picture.Header) error) error {
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer f.Close()
	h, err := picture.Open(f)
	if err != nil {
		return err
	}
	if p.o.Version1 && (h.Deep || h.LimitedRange) {
		h.Deep, h.LimitedRange = false, false
		p.oldColours.Do(func() {
			p.o.warn(file + " and any pictures like it are read as they used to be: with 8 bits of their 16, or as lossy WebP with dull colours")
		})
	}
	return use(h)
}

// check reports whether a file is an example, and takes note of its size. Only decoding a picture shows that it is
// cut short. Strict options do that now, so that the examples are known before training starts.
func (p *pictures) check(ctx context.Context, index int) (usable bool, err error) {
	name, header := p.files.name(index), (*picture.Header)(nil)
	err = p.withHeader(p.files.path(index), func(h *picture.Header) (err error) {
		header = h
		if p.o.Strict {
			_, err = h.Decode()
			picture.Collect(h.Bytes)
		}
		return err
	})
	if err != nil && (p.o.Strict || !isVersion1Picture(name[strings.LastIndex(name, "/")+1:])) {
		p.skip(name, err)
		return false, ctx.Err()
	}
	p.info.Source.digest([]byte(name + "\x00"))
	if err != nil { // Read reports it
		return true, ctx.Err()
	}
	if p.firstName == "" {
		p.firstName, p.firstSize = name, header.Size
	}
	size := p.format.Size
	if size.X < 0 && header.Size.X != p.firstSize.X || size.Y < 0 && header.Size.Y != p.firstSize.Y {
		return false, fmt.Errorf("the model takes pictures of any size, and %s is %dx%d while %s is %dx%d: choose one size with --resize",
			p.firstName, p.firstSize.X, p.firstSize.Y, name, header.Size.X, header.Size.Y)
	}
	sized := p.format
	sized.fillSize(header.Size)
	p.format.deep, p.decodingBytes = p.format.deep || header.Deep, max(p.decodingBytes, header.Bytes+sized.Bytes(header))
	return true, ctx.Err()
}

// finish describes the data set, once its files have been checked.
func (p *pictures) finish(label Column) error {
	p.format.fillSize(p.firstSize)
	input, err := p.format.column("x")
	p.info.Examples, p.info.Columns, p.info.Source.Picture = len(p.files.starts), []Column{input, label}, p.format.Size
	// Go's collector lets the garbage of a small picture double it. A large one is collected at once.
	p.info.HeapBytes += p.files.heapBytes() + p.decodingBytes + min(p.decodingBytes, picture.LargeBytes)
	if p.damaged > 0 {
		p.o.warn(fmt.Sprintf("%s: %d of its pictures cannot be used and are skipped, such as %s", p.files.dir, p.damaged, p.firstDamaged))
	}
	return err
}

// Read reads an example. If its file has been damaged or removed since it was checked, it takes the next one instead.
func (p *pictures) Read(example int, columns [][]byte) error {
	const maxReplaced = 100 // more than that is a lost disk, and no reason to train on what is left
	first := p.read(example, columns)
	if first == nil || !p.o.Strict && !p.o.Version1 {
		return first
	}
	for failed, err := example, first; err != nil; {
		if !p.replaced[failed] {
			p.o.warn(fmt.Sprintf("%v; the next picture takes its place", err))
		}
		p.replaced[failed] = true
		if len(p.replaced) > min(maxReplaced, p.info.Examples/2) {
			return fmt.Errorf("%d pictures can no longer be read, such as %w", len(p.replaced), first)
		}
		failed = (failed + 1) % p.info.Examples
		err = p.read(failed, columns)
	}
	return nil
}

func (p *pictures) read(example int, columns [][]byte) error {
	var garbage int64
	file := p.files.path(example)
	err := p.withHeader(file, func(h *picture.Header) error {
		garbage = h.Bytes + p.format.Bytes(h)
		decoded, err := h.Decode()
		if err == nil {
			p.format.store(decoded, columns[0])
		}
		return err
	})
	picture.Collect(garbage)
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	return p.readLabel(example, columns[1])
}

func (*pictures) Close() error { return nil }
