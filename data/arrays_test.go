package data_test

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"fmt"
	"image"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

// npyFile returns an array as NumPy saves it. Elements is a slice of numbers, or of strings of up to five characters.
func npyFile(shape string, elements any) []byte {
	descr := map[string]string{"[]float32": "<f4", "[]int64": "<i8", "[]uint8": "|u1", "[]string": "<U5"}[fmt.Sprintf("%T", elements)]
	if texts, is := elements.([]string); is {
		padded := make([][5]rune, len(texts))
		for i, text := range texts {
			copy(padded[i][:], []rune(text))
		}
		elements = padded
	}
	header := fmt.Sprintf("{'descr': '%s', 'fortran_order': False, 'shape': (%s,), }\n", descr, shape)
	file := append(binary.LittleEndian.AppendUint16([]byte("\x93NUMPY\x01\x00"), uint16(len(header))), header...)
	return ebbtest.Must(binary.Append(file, binary.LittleEndian, elements))
}

func writeArchive(t *testing.T, x, y []byte) string {
	var file bytes.Buffer
	w := zip.NewWriter(&file)
	ebbtest.Must(ebbtest.Must(w.Create("x.npy")).Write(x))
	ebbtest.Must(ebbtest.Must(w.Create("y.npy")).Write(y))
	ebbtest.Check(t, w.Close())
	return ebbtest.Write(t, t.TempDir()+"/d.npz", file.Bytes())
}

func TestTheLabelsOfAnArchive(t *testing.T) {
	x := npyFile("3,2", []float32{1, 2, 3, 4, 5, 6})
	ignore := func(label string) func(*data.Options) {
		return func(o *data.Options) { o.Classes.Ignore = []string{label} }
	}
	binary := func(o *data.Options) { o.Binary = true }
	tokens := func(o *data.Options) { o.Output = []int{2, 3} }
	for _, c := range []struct {
		labels []byte
		change func(*data.Options)
		want   string
	}{
		{npyFile("3", []string{"öl", "ale", "öl"}), nil, "[ale öl] float32[3,2][1 2 3 4 5 6] int64[3][1 0 1]"},
		{npyFile("3", []string{"2", "0", "1.0"}), nil, "int64[3][2 0 1]"},
		{npyFile("3", []string{"a", "nan", "b"}), nil, `array "y", example 1: the label "nan" seems to mean`},
		{npyFile("3", []string{"a", "nan", "b"}), ignore("nan"), "int64[3][0 -100 1]"},
		{npyFile("3", []int64{3, 1, 2}), nil, "[1 2 3] float32[3,2][1 2 3 4 5 6] int64[3][2 0 1]"},
		{npyFile("3", []int64{0, 7, 2}), nil, "example 1: the label 7 is out of range"},
		{npyFile("3", []int64{0, -1, 2}), nil, "example 1: the label -1 seems to mean that there is none"},
		{npyFile("3", []int64{0, -1, 2}), ignore("-1"), "int64[3][0 -100 2]"},
		{npyFile("3", []int64{0, -100, 2}), binary, "float32[3,3][1 0 0 -100 -100 -100 0 0 1]"},
		{npyFile("3,2", []int64{0, 1, 2, -100, 1, 1}), tokens, "int64[3,2][0 1 2 -100 1 1]"},
		{npyFile("3,3", []uint8{0, 1, 0, 1, 0, 0, 0, 0, 1}), nil, "float32[3,3][0 1 0 1 0 0 0 0 1]"},
		{npyFile("3,3", []float32{0.5, 0.5, 0, 1, 0, 0, 1, 0, 1}), nil, "example 2: the probabilities of its classes add up to 2"},
		{npyFile("3,3", []float32{0.5, 0.5, 0, 1, 0, 0, 1, 0, 1}), binary, "float32[3,3][0.5 0.5 0 1 0 0 1 0 1]"},
	} {
		if got := contents(t, writeArchive(t, x, c.labels), strict(c.change)); !bytes.Contains([]byte(got), []byte(c.want)) {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}

func TestTheInputsOfAnArchive(t *testing.T) {
	y := npyFile("2", []int64{0, 1})
	expect(t, writeArchive(t, npyFile("2,2", []string{"0.5", "-1", "1e2", " 3"}), y), strict(nil), "float32[2,2][0.5 -1 100 3]")
	words := writeArchive(t, npyFile("2,2", []string{"0.5", "-1", "red", "3"}), y)
	expect(t, words, strict(nil), `array "x", example 1: it has the text "red"`)
	expect(t, words, strict(func(o *data.Options) { o.Version1, o.Label = true, "y" }), "float32[2,2][0 0 0 0]")

	asPictures := strict(func(o *data.Options) {
		o.Inputs[0].Shape, o.Pictures = []int{3, -1, -1}, data.PictureOptions{Size: image.Pt(2, 1), Mean: []float32{0, 0.5, 1}}
	})
	channelsLast := npyFile("2,2,2,3", bytes.Repeat([]byte{255, 0, 51, 0, 255, 255}, 4))
	expect(t, writeArchive(t, channelsLast, y), asPictures, "float32[2,3,1,2][1 0 -0.5 0.5 -0.8 0 1")
	expect(t, writeArchive(t, npyFile("2,1,2", []float32{1, 2, 3, 4}), y), asPictures, "uint8 arrays")
}

func TestIDXPicturesSuitTheModel(t *testing.T) {
	t.Chdir(t.TempDir())
	ebbtest.Write(t, "train-images-idx3-ubyte", "\x00\x00\x08\x03\x00\x00\x00\x02\x00\x00\x00\x01\x00\x00\x00\x01\xff\x33")
	ebbtest.Write(t, "train-labels-idx1-ubyte", "\x00\x00\x08\x01\x00\x00\x00\x02\x03\x01")
	o := strict(func(o *data.Options) { o.Inputs = []data.Column{{Type: ebb.Float32, Shape: []int{2, 2, 3}}} })
	expect(t, ".", o, "[1 2 3] float32[2,2,2,3][1 1 1 1 1 1 1 1 1 1 1 1 0.2 0.2")
}
