package data_test

import (
	"bytes"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

// pictureSet opens a folder of the given pictures as a data set of single grey pixels.
func pictureSet(t *testing.T, pictures map[string]image.Image) data.Dataset {
	dir := t.TempDir()
	for name, p := range pictures {
		var file bytes.Buffer
		ebbtest.Check(t, png.Encode(&file, p))
		ebbtest.Check(t, os.MkdirAll(filepath.Join(dir, filepath.Dir(name)), 0o700))
		ebbtest.Check(t, os.WriteFile(filepath.Join(dir, name), file.Bytes(), 0o600))
	}
	return ebbtest.Must(data.Pictures(dir, 1, 1, 1))
}

func TestAFolderKeepsItsOrderAndItsSixteenBits(t *testing.T) {
	dot := image.Rect(0, 0, 1, 1)
	deep := image.NewGray16(dot)
	deep.SetGray16(0, 0, color.Gray16{Y: 100})
	pictures, want := map[string]image.Image{"c/deep.png": deep, "b/.hidden.png": deep}, []float32{}
	for i := range 20 {
		pictures[fmt.Sprintf("a/%c.png", 'a'+i)] = &image.Gray{Pix: []byte{byte(i)}, Stride: 1, Rect: dot}
		want = append(want, float32(i)/255)
	}
	want = append(want, 100.0/65535)
	_, s := ebbtest.Open(t, ebb.MiB)
	l := ebbtest.Must(data.NewLoader(s, pictureSet(t, pictures), data.Config{Batch: 21}))
	defer l.Close()
	batch := ebbtest.Must(l.Next())
	ebbtest.Near(t, "the folder", ebbtest.Must(ebb.ToSlice[float32](batch[0])), want, 0)
	if labels := ebbtest.Must(ebb.ToSlice[int64](batch[1])); labels[19] != 0 || labels[20] != 1 {
		t.Errorf("the labels are %v", labels)
	}
	ebbtest.Near(t, "Pixels", ebbtest.Must(ebb.ToSlice[float32](data.Pixels(s, deep, 1, 1, 1))), want[20:], 0)
}

func TestALoaderChargesItsLargestPictureOrWarns(t *testing.T) {
	var logged bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&logged, nil)))
	set := pictureSet(t, map[string]image.Image{"a/1.png": image.NewGray(image.Rect(0, 0, 1, 1)), "a/2.png": image.NewNRGBA(image.Rect(0, 0, 1024, 1024))})
	for _, c := range []struct {
		budget                     int64
		uncharged, charged, warned bool
	}{{budget: 8 * ebb.MiB, charged: true}, {budget: 2 * ebb.MiB, warned: true}, {budget: 8 * ebb.MiB, uncharged: true}} {
		logged.Reset()
		rt, s := ebbtest.Open(t, c.budget)
		l := ebbtest.Must(data.NewLoader(s, set, data.Config{Batch: 2, Uncharged: c.uncharged}))
		ebbtest.Must(l.Next())
		if used := rt.Stats().Used; used >= 4*ebb.MiB != c.charged || strings.Contains(logged.String(), "takes 6.0 MiB") != c.warned {
			t.Errorf("%+v: %d bytes are used, and the log has %q", c, used, &logged)
		}
		l.Close()
		ebbtest.Check(t, s.Wait())
		if used := rt.Stats().Used; used >= ebb.MiB {
			t.Errorf("%+v: %d bytes are used after Close", c, used)
		}
	}
}
