package tokenizer

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// A stream reads JSON a value at a time, without allocating.
type stream struct {
	*jsontext.Decoder
	start int64
}

func from(file io.ReaderAt, offset int64) io.Reader {
	return bufio.NewReaderSize(io.NewSectionReader(file, offset, math.MaxInt64-offset), 1<<16)
}

func newStream(file io.ReaderAt, offset int64) *stream {
	// To refuse duplicate names, the decoder would have to keep the whole vocabulary.
	return &stream{jsontext.NewDecoder(from(file, offset), jsontext.AllowDuplicateNames(true)), offset}
}

// expected returns the error for a next token that is not what it should be.
func (s *stream) expected(what string) error {
	offset := s.start + s.InputOffset()
	if _, err := s.ReadToken(); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	return fmt.Errorf("expected %s after byte %d", what, offset)
}

func (s *stream) expect(kind jsontext.Kind) error {
	if s.PeekKind() != kind {
		return s.expected(kind.String())
	}
	_, err := s.ReadToken()
	return err
}

// text reads a string into buffer.
func (s *stream) text(buffer []byte) ([]byte, error) {
	if s.PeekKind() != '"' {
		return nil, s.expected("a string")
	}
	value, err := s.ReadValue()
	if err != nil {
		return nil, err
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return append(buffer[:0], value[1:len(value)-1]...), nil
	}
	return jsontext.AppendUnquote(buffer[:0], value)
}

func (s *stream) number() (float64, error) {
	if s.PeekKind() != '0' {
		return 0, s.expected("a number")
	}
	value, err := s.ReadValue()
	if err != nil {
		return 0, err
	}
	return parseNumber(value)
}

// parseNumber rounds as Hugging Face's JSON parser does: once for the digits, and again when it scales them.
// Unigram breaks ties between equal sums of scores by their last bits, so correct rounding would give other ids.
func parseNumber(text []byte) (float64, error) {
	var digits uint64
	decimals, afterPoint := 0, false
	for _, c := range text {
		switch {
		case c == '-':
		case c == '.':
			afterPoint = true
		case c > '9' || digits >= math.MaxUint64/10: // an exponent, or more digits than any score has
			return strconv.ParseFloat(string(text), 64)
		default:
			digits, decimals = 10*digits+uint64(c-'0'), decimals+int(count(afterPoint))
		}
	}
	if text[0] == '-' {
		return -float64(digits) / math.Pow10(decimals), nil
	}
	return float64(digits) / math.Pow10(decimals), nil
}

// members calls read, which must consume the value, for each member of an object.
func (s *stream) members(read func(name []byte) error) error {
	var name []byte
	return s.between('{', '}', func() (err error) {
		if name, err = s.text(name); err != nil {
			return err
		}
		return read(name)
	})
}

// elements calls read, which must consume it, for each element of a list.
func (s *stream) elements(read func() error) error { return s.between('[', ']', read) }

func (s *stream) between(opening, closing jsontext.Kind, read func() error) error {
	if err := s.expect(opening); err != nil {
		return err
	}
	for s.PeekKind() != closing {
		if err := read(); err != nil {
			return err
		}
	}
	return s.expect(closing)
}
