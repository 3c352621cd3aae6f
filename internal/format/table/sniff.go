package table

import (
	"encoding/csv"
	"errors"
	"io"
	"math"
)

const (
	separators = ";\t,|" // of two that score the same, the earlier wins
	sampleRows = 40
)

// Sniff finds a table's separator. It splits the first rows at semicolons, tabs, commas and bars
// in turn, and returns the separator whose rows get the highest score, along with those rows.
// The rows are nil if no score is above 0.
//
// Each call of open must return the table's text from its start. Rows that are not valid CSV
// are left out of the sample, because a title above the table need not be.
func Sniff(open func() io.Reader, quoting Quoting, score func(rows [][]string) float64) (separator rune, rows [][]string) {
	return sniff(separators, math.MaxInt, open, quoting, score)
}

// SniffAmong is like [Sniff], but tries only the given separators, and takes fewer rows if they are long.
func SniffAmong(separators string, open func() io.Reader, quoting Quoting, score func(rows [][]string) float64) (separator rune, rows [][]string) {
	const sampleBytes = 1 << 20
	return sniff(separators, sampleBytes, open, quoting, score)
}

func sniff(separators string, maxBytes int, open func() io.Reader, quoting Quoting, score func(rows [][]string) float64) (separator rune, rows [][]string) {
	best := 0.0
	for _, candidate := range separators {
		sample := readSample(NewReader(open(), candidate, quoting), maxBytes)
		if s := score(sample); s > best {
			separator, rows, best = candidate, sample, s
		}
	}
	return separator, rows
}

// readSample reads the first rows. Once it has a few, it stops if they take more than maxBytes.
func readSample(r *Reader, maxBytes int) (rows [][]string) {
	const minRows, stringBytes = 5, 16
	for i := 0; i < sampleRows && (i < minRows || maxBytes > 0); i++ {
		row, err := r.Next()
		for _, cell := range row {
			maxBytes -= stringBytes + len(cell)
		}
		if err == nil {
			rows = append(rows, row)
		} else if !IsMalformed(err) {
			break
		}
	}
	return rows
}

// IsMalformed reports whether an error from [Reader.Next] is about one row that is not valid CSV.
// Reading can continue after such a row.
func IsMalformed(err error) bool {
	var parseError *csv.ParseError
	return errors.As(err, &parseError)
}
