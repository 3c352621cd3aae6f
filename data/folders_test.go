package data_test

import (
	"bytes"
	"fmt"
	"image"
	"image/color"
	"image/gif"
	"image/png"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/image/bmp"
	"golang.org/x/image/tiff"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

func greys(width int, levels ...uint8) image.Image {
	return &image.Gray{Pix: levels, Stride: width, Rect: image.Rect(0, 0, width, len(levels)/width)}
}

// savePicture saves a picture in the format that its name says, or else as a PNG, and returns its bytes.
func savePicture(t *testing.T, name string, p image.Image) []byte {
	var file bytes.Buffer
	switch filepath.Ext(name) {
	case ".bmp":
		ebbtest.Check(t, bmp.Encode(&file, p))
	case ".TIFF":
		ebbtest.Check(t, tiff.Encode(&file, p, &tiff.Options{Compression: tiff.Deflate}))
	case ".gif":
		ebbtest.Check(t, gif.Encode(&file, p, nil))
	default:
		ebbtest.Check(t, png.Encode(&file, p))
	}
	ebbtest.Check(t, os.MkdirAll(filepath.Dir(name), 0o700))
	ebbtest.Write(t, name, file.Bytes())
	return file.Bytes()
}

func forPictures(shape []int, warnings *[]string) data.Options {
	return strict(func(o *data.Options) {
		o.Inputs[0].Shape = shape
		if warnings != nil {
			o.Warn = func(message string) { *warnings = append(*warnings, message) }
		}
	})
}

func TestAFolderGivesEveryPictureAndNamesTheRest(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, level := range map[string]uint8{"a/1.bmp": 51, "a b/deep/er/2.TIFF": 102, "a b/3.gif": 255, "c/4": 153, "c/5.png": 204, "loose.png": 1, "__MACOSX/c/5.png": 1} {
		savePicture(t, name, greys(1, level))
	}
	whole := savePicture(t, "c/cut.png", greys(1, 0))
	ebbtest.Write(t, "c/cut.png", whole[:len(whole)-20])
	ebbtest.Write(t, "c/notes.txt", "none")
	_ = os.Symlink("..", "c/up") // not every system allows links
	var warnings []string
	o := forPictures([]int{1, 1, 1}, &warnings)
	expect(t, ".", o, "[a a b c] float32[5,1,1,1][0.2 1 0.4 0.6 0.8] int64[5][0 1 1 2 2]")
	set := ebbtest.Must(data.Open(".", o))
	source := set.Info().Source
	if reasons := fmt.Sprint(source.Reasons); source.Skipped != 3 || !slices.Equal(source.Counts, []int{1, 2, 2}) ||
		!strings.Contains(reasons, "notes.txt") || !strings.Contains(reasons, "loose.png") || !strings.Contains(warnings[0], "c/cut.png") {
		t.Errorf("got %+v, and the warnings %q", source, warnings)
	}

	ebbtest.Check(t, os.Remove("c/4"))
	columns := [][]byte{{0}, make([]byte, 8)}
	ebbtest.Check(t, set.Read(3, columns))
	if last := warnings[len(warnings)-1]; columns[0][0] != 204 || !strings.Contains(last, "the next picture takes its place") {
		t.Errorf("got %v, and the warning %q", columns, last)
	}
	ebbtest.Check(t, os.RemoveAll("c"))
	ebbtest.Check(t, os.RemoveAll("a"))
	ebbtest.Says(t, set.Read(3, columns), "can no longer be read")
}

func TestTheOldReadingOfAFolder(t *testing.T) {
	t.Chdir(t.TempDir())
	deep := image.NewGray16(image.Rect(0, 0, 1, 1))
	deep.SetGray16(0, 0, color.Gray16{Y: 0x33ff})
	for _, name := range []string{"a/1.bmp", "b/1.png", "b/sub/2.png"} {
		savePicture(t, name, deep)
	}
	o := forPictures([]int{1, 1, 1}, nil)
	o.Version1 = true
	expect(t, ".", o, "[b] float32[1,1,1,1][0.2] int64[1][0]")
}

func TestPicturesTakeTheModelsLayout(t *testing.T) {
	t.Chdir(t.TempDir())
	savePicture(t, "p/a/1.png", &image.NRGBA{Pix: []uint8{255, 0, 51, 255, 0, 255, 0, 255, 0, 0, 0, 255, 255, 255, 255, 255}, Stride: 16, Rect: image.Rect(0, 0, 4, 1)})
	o := forPictures([]int{-1, -1, 3}, nil)
	expect(t, "p", o, "float32[1,1,4,3][1 0 0.2 0 1 0 0 0 0 1 1 1]")
	o.Inputs[0].Type = ebb.Uint8
	expect(t, "p", o, "uint8[1,1,4,3][255 0 51 0")
	savePicture(t, "p/b/1.png", greys(2, 255, 0))
	o = forPictures([]int{3, -1, -1}, nil)
	expect(t, "p", o, "a/1.png is 4x1 while b/1.png is 2x1: choose one size with --resize")
	o.Pictures = data.PictureOptions{Size: image.Pt(2, 1), Crop: true, Mean: []float32{0.5}, Deviation: []float32{0.5, 0.25, 1}}
	expect(t, "p", o, "float32[2,3,1,2][-1 -1 2 -2 -0.5 -0.5 1 -1 2 -2 0.5 -0.5]")
	ebbtest.Check(t, os.Rename("p", "train"))
	savePicture(t, "test/a/1.png", greys(1, 0))
	expect(t, ".", o, `the folder "test" seems to hold the classes`)
}

func TestMasks(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, name := range []string{"p/1.bmp", "p/sub/2.png", "p/3.png"} {
		savePicture(t, name, greys(4, make([]uint8, 8)...))
	}
	savePicture(t, "m/1.png", greys(4, 0, 0, 2, 2, 0, 0, 2, 2))
	palette := append(slices.Repeat(color.Palette{color.RGBA{R: 200, A: 255}}, 255), color.White)
	savePicture(t, "m/sub/2_mask.png", &image.Paletted{Pix: []uint8{1, 255}, Stride: 2, Rect: image.Rect(0, 0, 2, 1), Palette: palette})
	var warnings []string
	o := forPictures([]int{1, 2, 4}, &warnings)
	o.Output, o.Pictures.Masks = []int{3, 1, 2}, "m"
	expect(t, "p", o, "2_mask.png: the label 255 is out of range")
	o.Classes.Any = true
	expect(t, "p", o, "--ignore-label 255")
	o.Classes.Ignore = []string{"255"}
	expect(t, "p", o, "int64[2,1,2][0 2 1 -100]")
	if !strings.Contains(warnings[0], "3.png: it has no mask") {
		t.Errorf("the warnings are %q", warnings)
	}
	savePicture(t, "m/1.png", greys(4, 0, 255, 255, 0, 0, 0, 0, 255))
	ebbtest.Check(t, os.RemoveAll("m/sub"))
	o.Classes, o.Binary, o.Output = data.ClassOptions{}, true, []int{1, -1, -1}
	expect(t, "p", o, "float32[1,2,4][0 1 1 0 0 0 0 1]")
	savePicture(t, "m/1.png", &image.NRGBA{Pix: []uint8{255, 0, 0, 255, 0, 0, 0, 255}, Stride: 8, Rect: image.Rect(0, 0, 2, 1)})
	expect(t, "p", o, "this one has colours")
}

func TestAugmentationMovesMasksTooAndFollowsFromTheSeed(t *testing.T) {
	t.Chdir(t.TempDir())
	levels := make([]uint8, 20)
	for i := range levels {
		levels[i] = uint8(i)
	}
	for i := range 16 {
		savePicture(t, fmt.Sprintf("p/%d.png", i), greys(5, levels...))
		savePicture(t, fmt.Sprintf("m/%d.png", i), greys(5, levels...))
	}
	_, s := ebbtest.Open(t, ebb.MiB)
	for _, shape := range [][]int{{1, 4, 5}, {4, 5, 3}} {
		o := data.Options{Strict: true, Inputs: []data.Column{{Type: ebb.Uint8, Shape: shape}}, Pictures: data.PictureOptions{Masks: "m"}}
		batch := func(a data.Augmentation, config data.Config, position int) (masks [][]int64) {
			config.Batch = 16
			l := ebbtest.Must(data.NewLoader(s, ebbtest.Must(data.Augment(ebbtest.Must(data.Open("p", o)), a)), config))
			defer l.Close()
			l.Seek(position)
			columns := ebbtest.Must(l.Next())
			pixels, labels := ebbtest.Must(ebb.ToSlice[uint8](columns[0])), ebbtest.Must(ebb.ToSlice[int64](columns[1]))
			for i, pixel := range pixels {
				if label := labels[i*len(labels)/len(pixels)]; int64(pixel) != label {
					t.Fatalf("%v: value %d is %d, and its label is %d", shape, i, pixel, label)
				}
			}
			return slices.Collect(slices.Chunk(labels, 20))
		}
		firstRows := map[string]bool{}
		for _, mask := range batch(data.Augmentation{FlipX: true}, data.Config{}, 0) {
			firstRows[fmt.Sprint(mask[:5])] = true
		}
		if fmt.Sprint(firstRows) != "map[[0 1 2 3 4]:true [4 3 2 1 0]:true]" {
			t.Errorf("%v: flips give the first rows %v", shape, firstRows)
		}
		middles := map[int64]bool{}
		for epoch := range 8 {
			for _, mask := range batch(data.Augmentation{Padding: 1}, data.Config{}, epoch) {
				middles[mask[7]] = true
			}
		}
		if len(middles) != 9 || !middles[1] || !middles[13] {
			t.Errorf("%v: crops bring the pixels %v to the middle", shape, middles)
		}
		all := data.Augmentation{FlipX: true, FlipY: true, Padding: 2}
		whole := fmt.Sprint(batch(all, data.Config{Seed: 1}, 3))
		parts := append(batch(all, data.Config{Seed: 1, Parts: 2}, 3), batch(all, data.Config{Seed: 1, Part: 1, Parts: 2}, 3)...)
		if whole != fmt.Sprint(parts) || whole == fmt.Sprint(batch(all, data.Config{Seed: 2}, 3)) || whole == fmt.Sprint(batch(all, data.Config{Seed: 1}, 4)) {
			t.Errorf("%v: the changes should depend on the seed and the epoch, and not on the parts", shape)
		}
	}
}
