package data_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"os"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/format/npy"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

// contents prints a data set's classes and its one batch, or its error.
func contents(t *testing.T, path string, o data.Options) string {
	set, err := data.Open(path, o)
	if err != nil {
		return err.Error()
	}
	defer set.Close()
	_, s := ebbtest.Open(t, ebb.MiB)
	l := ebbtest.Must(data.NewLoader(s, set, data.Config{Batch: 100}))
	defer l.Close()
	ebbtest.Must(l.Next()) // so that the next is read again from the start
	text := fmt.Sprint(set.Info().Classes)
	for _, column := range ebbtest.Must(l.Next()) {
		text += fmt.Sprintf(" %v%.4g", column, ebbtest.Must(ebb.ToSlice[float64](s.Cast(column, ebb.Float64))))
	}
	return text
}

func expect(t *testing.T, path string, o data.Options, want string) {
	t.Helper()
	if got := contents(t, path, o); !strings.Contains(got, want) {
		content, _ := os.ReadFile(path)
		t.Errorf("%s %q: got %s, want %s", path, content, got, want)
	}
}

const cleanTable = "a,b,kind\n1.5,2,oak\n-3,4.25,elm\n5,6,oak\n"

func TestATableIsTheSameHoweverItWasSaved(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, text := range []string{
		cleanTable,
		"\ufeff" + strings.ReplaceAll(cleanTable, "\n", "\r\n"),
		strings.ReplaceAll(cleanTable, "\n", "\r"),
		ebbtest.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(cleanTable, ",", "\t"))),
		"Trees of 2026;;\n\na;b;kind\n1,5;2;oak\n;;\n-3;4,25;elm\n5;6;oak",
		"sep=;\na;b;kind\n1,5;2;oak\n-3;4,25;elm\n5;6;oak",
		"a, b, kind\n\"1,5\", 2, \"oak\"\n-3, \"4,25\", elm \n5, 6e0, oak\n\n",
		"1.5,2,oak\n-3,4.25,elm\n5,6,oak\n",
		",a,b,kind,\n0,1.5,2,oak,\n1,-3,4.25,elm,\n2,5,6,oak,\n",
		"kind,a,b\noak,1.5,2\nelm,-3,4.25\noak,5,6\n",
		"Label,a,b\noak,1.5,2\nelm,-3,4.25\noak,5,6\n",
	} {
		expect(t, ebbtest.Write(t, "t.csv", text), data.Options{}, "[elm oak] float32[3,2][1.5 2 -3 4.25 5 6] int64[3][1 0 1]")
	}
	expect(t, ebbtest.Write(t, "t.csv", "a,b\n1,2\n3,0\n"), data.Options{}, "[0 1 2] float32[2,1][1 3] int64[2][2 0]")
	expect(t, "t.csv", data.Options{Label: "a", Regression: true}, "[] float32[2,1][2 0] float32[2][1 3]")
}

func TestABadTableNamesItsLineAndCause(t *testing.T) {
	t.Chdir(t.TempDir())
	for text, want := range map[string]string{
		"":                             "no rows",
		cleanTable + "7,8,Oak":         `line 5: the labels "Oak" and "oak"`,
		"a,b,kind\n":                   "no rows",
		cleanTable + "\n7,n/a,elm\n":   `line 6: column "b" has "n/a"`,
		cleanTable + "7,8\n":           "line 5: its label",
		cleanTable + "7,8,elm,9\n":     "line 5: it has 4 cells",
		cleanTable + "NaN,8,elm\n":     "line 5",
		cleanTable + "\"1,234\",8,elm": "line 5",
		"a;kind\n1.234;x\n2;y\n":       "separator of thousands",
		"a,b\n1,0.5\n":                 "use a regression",
	} {
		expect(t, ebbtest.Write(t, "t.csv", text), data.Options{}, want)
	}
}

func TestIDX(t *testing.T) {
	t.Chdir(t.TempDir())
	const images, want = "\x00\x00\x08\x03\x00\x00\x00\x02\x00\x00\x00\x01\x00\x00\x00\x02\x00\xff\x33\x66", "float32[2,1,1,2][0 1 0.2 0.4] int64[2][7 3]"
	expect(t, ebbtest.Write(t, "train-images-idx3-ubyte", images), data.Options{}, "no file of labels")
	ebbtest.Write(t, "train-labels-idx1-ubyte", "\x00\x00\x08\x01\x00\x00\x00\x02\x07\x03")
	expect(t, ".", data.Options{}, want)
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	ebbtest.Must(w.Write([]byte(images)))
	ebbtest.Check(t, w.Close())
	expect(t, ebbtest.Write(t, "train-images-idx3-ubyte", zipped.Bytes()), data.Options{}, want)
	expect(t, ebbtest.Write(t, "train-images-idx3-ubyte", images[:19]), data.Options{}, "cut short")
}

func TestArchivesAndText(t *testing.T) {
	t.Chdir(t.TempDir())
	var file bytes.Buffer
	a := npy.NewArchive(&file)
	ebbtest.Check(t, errors.Join(a.Add("x", tensor.Vector(0.5, 2)), a.Add("label", tensor.Vector[uint8](1, 0)), a.Close()))
	expect(t, ebbtest.Write(t, "d.npz", file.Bytes()), data.Options{}, "float32[2][0.5 2] int64[2][1 0]")
	expect(t, "d.npz", data.Options{Label: "y"}, `no array "y"`)
	pieces := data.Options{Inputs: []data.Column{{Shape: []int{2}}}}
	expect(t, ebbtest.Write(t, "t.txt", "abcdef"), pieces, "int64[2,2][97 98 99 100] int64[2,2][98 99 100 101]")
	expect(t, ebbtest.Write(t, "t.txt", "ab"), pieces, "more than 2 bytes")
}

func TestFoldersOfPictures(t *testing.T) {
	t.Chdir(t.TempDir())
	one := data.Options{Inputs: []data.Column{{Shape: []int{3, 1, 1}}}}
	expect(t, ".", one, "no folder of")
	for class, c := range map[string]color.NRGBA{"red": {R: 255, A: 255}, "clear": {}} {
		picture := image.NewNRGBA(image.Rect(0, 0, 1, 1))
		picture.SetNRGBA(0, 0, c)
		var file bytes.Buffer
		ebbtest.Check(t, errors.Join(os.Mkdir(class, 0o777), png.Encode(&file, picture)))
		ebbtest.Write(t, class+"/a.PNG", file.Bytes())
		ebbtest.Write(t, class+"/._a.png", "a resource fork")
	}
	expect(t, ".", one, "[clear red] float32[2,3,1,1][1 1 1 1 0 0] int64[2][0 1]")
	ebbtest.Write(t, "clear/a.PNG", "no picture")
	ebbtest.Says(t, ebbtest.Must(data.Pictures(".", 1, 1, 1)).Read(0, [][]byte{{0}, make([]byte, 8)}), "a.PNG: it is no PNG")
}
