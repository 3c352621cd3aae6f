package lesson

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/tools/figures"
)

const side = 32 // pictures are scaled to this width and height

// Length is the number of bytes in a piece of text.
const Length = 64

// Data is what a model needs to know of its examples.
type Data struct {
	Shape   []int // of one input
	Classes int
	Table   *data.Table // nil unless the examples come from a CSV file

	train, test, whole data.Dataset
}

// Source opens the data at a path. If the path is empty it generates synthetic data, which it may
// write to the scratch folder.
type Source func(path, scratch string) (*Data, error)

func describe(train, test, whole data.Dataset, classes int) *Data {
	info := train.Info()
	return &Data{Shape: info.Columns[0].Shape, Classes: max(len(info.Classes), classes), train: train, test: test, whole: whole}
}

func split(whole data.Dataset, classes int) *Data {
	train, test := data.Split(whole, 10)
	return describe(train, test, whole, classes)
}

func (d *Data) close() { _ = errors.Join(d.train.Close(), d.test.Close(), d.whole.Close()) } // they were only read

// Pictures takes a folder like MNIST's, with ten classes, or one with a folder of pictures for each class.
func Pictures(path, _ string) (*Data, error) {
	if path == "" {
		return split(figures.Set{Examples: 5000, Side: side}, 0), nil
	}
	set, err := data.Open(path, data.Options{Inputs: []data.Column{{Shape: []int{3, side, side}}}})
	if err != nil {
		return nil, err
	}
	if set.Info().Classes != nil {
		return split(set, 0), nil
	}
	test, err := data.IDXSet(path, "t10k")
	if err != nil {
		return nil, errors.Join(err, set.Close())
	}
	return describe(set, test, set, 10), nil
}

// Table takes a CSV file of numbers, whose last column or column "label" has the classes.
func Table(path, scratch string) (d *Data, err error) {
	if path == "" {
		path = filepath.Join(scratch, "parcels.csv")
		if err := os.WriteFile(path, parcels(), 0o666); err != nil {
			return nil, err
		}
	}
	table, err := data.CSV(path, data.Options{})
	if err != nil {
		return nil, err
	}
	d = split(table, 0)
	d.Table = table
	return d, nil
}

func parcels() []byte {
	text, random := bytes.NewBufferString("length,width,height,grams,carrier\n"), rand.New(rand.NewPCG(1, 1))
	for range 3000 {
		length, width, height, grams, carrier := 10+50*random.Float64(), 10+30*random.Float64(), 2+20*random.Float64(), random.IntN(8000), "bicycle"
		if length*width*height > 12000 {
			carrier = "van"
		} else if grams > 4000 {
			carrier = "scooter"
		}
		fmt.Fprintf(text, "%.1f,%.1f,%.1f,%d,%s\n", length, width, height, grams, carrier)
	}
	return text.Bytes()
}

// Text takes any file, and predicts each of its bytes from those before.
func Text(path, scratch string) (*Data, error) {
	if path == "" {
		path = filepath.Join(scratch, "harbour.txt")
		if err := os.WriteFile(path, harbour(), 0o666); err != nil {
			return nil, err
		}
	}
	text, err := data.Text(path, Length)
	if err != nil {
		return nil, err
	}
	return split(text, 256), nil
}

func harbour() []byte {
	text, random := new(bytes.Buffer), rand.New(rand.NewPCG(1, 1))
	one := func(words ...string) string { return words[random.IntN(len(words))] }
	for range 5000 {
		fmt.Fprintf(text, "The %s %s %s the %s %s.\n", one("grey", "small", "late", "heavy"), one("ferry", "tide", "gull", "barge", "fog"),
			one("leaves", "circles", "reaches", "passes"), one("harbour", "sandbank", "lighthouse"), one("at dawn", "by night", "in the rain"))
	}
	return text.Bytes()
}
