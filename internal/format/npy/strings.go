package npy

import (
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/tensor"
)

const maxCharacters = 1 << 24 // strings are limited because they are on the Go heap, outside the budget

// Strings returns the elements of an array of Unicode strings.
func (a *Array) Strings() ([]string, error) {
	if a.Type != tensor.String || a.columnMajor || a.bigEndian || a.Shape.Len() > maxCharacters/a.width {
		return nil, fmt.Errorf("%s should be a row-major array of Unicode strings, with 2^24 characters at most", a.label)
	}
	r, err := a.body()
	all, characters := make([]string, a.Shape.Len()), make([]rune, a.width)
	for i := 0; i < len(all) && err == nil; i++ {
		_, err = io.ReadFull(r, tensor.Raw(characters))
		all[i] = strings.TrimRight(string(characters), "\x00")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", a.label, err)
	}
	return all, nil
}

func writeStrings(w io.Writer, texts box.Strings) error {
	h := Header{Type: tensor.String, Shape: texts.Shape, width: 1}
	for i := range h.Shape.Len() {
		h.width = max(h.width, utf8.RuneCountInString(texts.At(i)))
	}
	header, err := h.encode()
	if err == nil {
		_, err = w.Write(header)
	}
	characters := make([]rune, h.width)
	for i := 0; i < h.Shape.Len() && err == nil; i++ {
		clear(characters[copy(characters, []rune(texts.At(i))):])
		_, err = w.Write(tensor.Raw(characters))
	}
	return err
}
