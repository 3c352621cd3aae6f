package data_test

import (
	"errors"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/ebb/ebb/data"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

// readsWhole checks that a data set which opened without error can read all its examples.
func readsWhole(t *testing.T, set data.Dataset) {
	defer set.Close()
	var columns [][]byte
	for _, c := range set.Info().Columns {
		columns = append(columns, tensor.Aligned(tensor.Bytes(c.Type, tensor.Shape(c.Shape).Len())))
	}
	for example := range set.Info().Examples {
		ebbtest.Check(t, set.Read(example, columns))
	}
}

func FuzzCSV(f *testing.F) {
	f.Add(cleanTable, false)
	f.Add("0,1,2\n\"1\",5,NA,a;b\n2,1.200,,Total\n", false)
	f.Add("\ufeffTitle\r\n\r\n;a;b\r\n0;\"1,5\";2\r\n", true)
	random := rand.New(rand.NewPCG(1, 1))
	cells := []string{"", "0", "1", "2", "1.200", "2021", "-3,5", "oak", "label", "id", "NA", "Total", `"`, "#", "# a", "a b"}
	for i := range 40 {
		var text strings.Builder
		separator, width := string(",;\t "[i%4]), 1+random.IntN(4)
		for range 1 + random.IntN(7) {
			row := make([]string, width+random.IntN(8)/7)
			for k := range row {
				row[k] = cells[random.IntN(1+random.IntN(len(cells)))]
			}
			text.WriteString(strings.Join(row, separator) + "\n")
		}
		f.Add(text.String(), i%3 == 0)
	}
	f.Fuzz(func(t *testing.T, text string, regression bool) {
		file := ebbtest.Write(t, t.TempDir()+"/t", text)
		for _, o := range []data.Options{
			{}, {Version1: true}, {Label: "2"}, {Strict: true, Binary: !regression, Table: data.TableOptions{SkipMissing: true, OneHot: []string{"1"}}},
			{Table: data.TableOptions{NoHeader: true, NoQuotes: true, MissingAsNaN: true, Decimal: ','}}, {Table: data.TableOptions{Header: true, Unlabelled: true}},
		} {
			o.Regression, o.Warn = regression, func(string) {}
			if set, err := data.CSV(file, o); err == nil {
				readsWhole(t, set)
			}
			if texts, err := data.TextTable(t.Context(), file, o); err == nil {
				_, _, err := texts.At(texts.Info().Examples - 1)
				ebbtest.Check(t, errors.Join(err, texts.Close()))
			}
		}
	})
}

func FuzzIDX(f *testing.F) {
	f.Add("\x00\x00\x08\x03\x00\x00\x00\x01\x00\x00\x00\x01\x00\x00\x00\x02ab", "\x00\x00\x08\x01\x00\x00\x00\x01\x07")
	f.Fuzz(func(t *testing.T, images, labels string) {
		if set, err := data.IDX(ebbtest.Write(t, t.TempDir()+"/i", images), ebbtest.Write(t, t.TempDir()+"/l", labels)); err == nil {
			readsWhole(t, set)
		}
	})
}
