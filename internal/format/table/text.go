package table

import (
	"bytes"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Text returns a reader of the text in a file, as UTF-8 with \n at the end of each line.
// The file is UTF-8 unless it starts with a UTF-16 byte order mark.
func Text(file io.Reader) io.Reader {
	return &newlineReader{text: transform.NewReader(file, unicode.BOMOverride(transform.Nop))}
}

// ReadText returns all of [Text], or an error if that is longer than maxBytes.
func ReadText(file io.Reader, maxBytes int64) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(Text(file), maxBytes+1))
	if err != nil {
		return nil, err
	}
	if int64(len(text)) > maxBytes {
		return nil, fmt.Errorf("it is over the limit of %d bytes", maxBytes)
	}
	return text, nil
}

// A newlineReader replaces \r\n and a lone \r with \n. Package csv does not accept
// the lone \r, which spreadsheets on macOS write.
type newlineReader struct {
	text        io.Reader
	afterReturn bool // the last byte read was \r
}

func (r *newlineReader) Read(p []byte) (int, error) {
	n, err := r.text.Read(p)
	if !r.afterReturn && !bytes.ContainsRune(p[:n], '\r') {
		return n, err
	}
	kept := p[:0]
	for _, c := range p[:n] {
		if c == '\r' {
			kept = append(kept, '\n')
		} else if c != '\n' || !r.afterReturn {
			kept = append(kept, c)
		}
		r.afterReturn = c == '\r'
	}
	return len(kept), err
}

// WithoutLines returns text in which some lines, counted from 1, are empty. The others keep their numbers.
func WithoutLines(text io.Reader, skip func(line int) bool) io.Reader {
	return &lineSkipper{text: text, skip: skip, line: 1, skipping: skip(1)}
}

type lineSkipper struct {
	text     io.Reader
	skip     func(line int) bool
	line     int
	skipping bool
}

func (r *lineSkipper) Read(p []byte) (int, error) {
	for {
		n, err := r.text.Read(p)
		kept := p[:0]
		for _, c := range p[:n] {
			if c == '\n' || !r.skipping {
				kept = append(kept, c)
			}
			if c == '\n' {
				r.line++
				r.skipping = r.skip(r.line)
			}
		}
		if len(kept) > 0 || n == 0 || err != nil {
			return len(kept), err
		}
	}
}
