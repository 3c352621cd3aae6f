package data_test

import (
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
	f.Add("\ufeffTitle\r\n\r\n;a;b\r\n0;\"1,5\";2\r\n", true)
	f.Fuzz(func(t *testing.T, text string, regression bool) {
		if set, err := data.CSV(ebbtest.Write(t, t.TempDir()+"/t", text), data.Options{Regression: regression}); err == nil {
			readsWhole(t, set)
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
