package data

import (
	"context"
	"errors"
	"fmt"
	"image"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/picture"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// openMasked opens pictures whose labels are masks: a class for each pixel.
func openMasked(ctx context.Context, dir string, o *Options) (Dataset, error) {
	if o.Regression {
		return nil, errors.New("masks hold classes, so they do not suit a regression")
	}
	p, err := newPictures(ctx, dir, o)
	if err != nil {
		return nil, err
	}
	masks, err := listFiles(ctx, o.Pictures.Masks, dir, p.skip)
	if err != nil {
		return nil, err
	}
	maskOf, err := p.pairWith(ctx, masks)
	if err == nil && len(maskOf) == 0 {
		err = fmt.Errorf("no picture has a mask in %s%s", masks.dir, p.firstReason())
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	p.format.fillSize(p.firstSize)
	fit := picture.Fit{Size: p.maskSize(), Crop: p.format.Crop}
	label := Column{Name: "label", Type: ebb.Int64, Shape: []int{fit.Size.Y, fit.Size.X}}
	p.info.HeapBytes = masks.heapBytes() + 16*int64(cap(maskOf))
	if err := errors.Join(p.finish(label), checkExample(label.Shape)); err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	where := func(example int) string { return masks.path(maskOf[example]) }
	p.readLabel = func(example int, label []byte) error {
		err := p.withHeader(where(example), func(h *picture.Header) error {
			defer picture.Collect(h.Bytes)
			mask, err := h.Decode()
			if err != nil {
				return err
			}
			return fit.Indices(mask, tensor.As[int64](label))
		})
		if err != nil {
			return fmt.Errorf("%s: %w", where(example), err)
		}
		return nil
	}
	return withCheckedClasses(ctx, p, o, p.readLabel, where)
}

// pairWith keeps the pictures that have a mask, and returns the index of each one's.
func (p *pictures) pairWith(ctx context.Context, masks *fileList) (maskOf []int, err error) {
	stem := func(name string) string { return strings.TrimSuffix(name, path.Ext(name)) }
	maskStem := func(start int) string { return strings.TrimSuffix(stem(string(masks.nameAt(start))), "_mask") }
	masks.starts = slices.DeleteFunc(masks.starts, func(start int) bool { return !picture.HasSuffix(string(masks.nameAt(start))) })
	slices.SortStableFunc(masks.starts, func(a, b int) int { return strings.Compare(maskStem(a), maskStem(b)) })
	err = p.files.filter(func(i int) (bool, error) {
		name := p.files.name(i)
		at, found := slices.BinarySearchFunc(masks.starts, stem(name), func(start int, wanted string) int { return strings.Compare(maskStem(start), wanted) })
		switch {
		case !picture.HasSuffix(name):
			p.skip(name, picture.ErrFormat)
			return false, nil
		case !found:
			p.skip(name, errors.New("it has no mask"))
			return false, nil
		case at+1 < len(masks.starts) && maskStem(masks.starts[at+1]) == stem(name):
			return false, fmt.Errorf("both %s and %s could be the mask of %s: remove one", masks.path(at), masks.path(at+1), name)
		}
		if err := p.checkMask(p.files.path(i), masks.path(at)); err != nil {
			p.skip(name, err)
			return false, nil
		}
		usable, err := p.check(ctx, i)
		if usable {
			maskOf = append(maskOf, at)
		}
		return usable, err
	})
	return maskOf, err
}

// checkMask checks that a mask can be decoded, and has its picture's proportions.
func (p *pictures) checkMask(file, maskFile string) error {
	return p.withHeader(file, func(h *picture.Header) error {
		err := p.withHeader(maskFile, func(mask *picture.Header) error {
			defer picture.Collect(mask.Bytes)
			if stretch := float64(h.Size.X) / float64(h.Size.Y) * float64(mask.Size.Y) / float64(mask.Size.X); math.Abs(stretch-1) > 0.02 {
				return fmt.Errorf("it is %dx%d, and the picture is %dx%d", mask.Size.X, mask.Size.Y, h.Size.X, h.Size.Y)
			}
			p.decodingBytes = max(p.decodingBytes, mask.Bytes)
			_, err := mask.Decode()
			return err
		})
		if err != nil {
			return fmt.Errorf("its mask: %w", err)
		}
		return nil
	})
}

// maskSize returns the size of the model's output, or that of its input where the output's is open.
func (p *pictures) maskSize() image.Point {
	size, sides := p.format.Size, p.o.Output
	if len(sides) == 3 && p.format.channelsLast && (sides[0] < 0 || sides[0] == size.Y || sides[0] > sides[2]) {
		sides = sides[:2]
	} else if len(sides) == 3 {
		sides = sides[1:]
	}
	if len(sides) == 2 && sides[0] > 0 {
		size.Y = sides[0]
	}
	if len(sides) == 2 && sides[1] > 0 {
		size.X = sides[1]
	}
	return size
}
