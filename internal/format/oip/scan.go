package oip

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

var (
	errTruncated = errors.New("the message is cut short")
	errLongHead  = fmt.Errorf("the JSON is over the limit of %d bytes besides the tensors' data", maxHeadBytes)
	errDeep      = fmt.Errorf("the JSON is nested more than %d deep", maxDepth)
)

// A scanner splits a stream of JSON into values. It hands the small ones to encoding/json, but
// not a tensor's data, because encoding/json would hold all of that text on the Go heap.
type scanner struct {
	*bufio.Reader
	headBytesLeft int // what is left of maxHeadBytes
}

func newScanner(r io.Reader) *scanner {
	return &scanner{bufio.NewReaderSize(r, bufferedBytes), maxHeadBytes}
}

func truncatedAtEOF(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errTruncated
	}
	return err
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\r' || c == '\t' }

// peek skips white space, and returns the byte after it.
func (s *scanner) peek() (byte, error) {
	for {
		c, err := s.ReadByte()
		if err != nil {
			return 0, truncatedAtEOF(err)
		}
		if !isSpace(c) {
			return c, s.UnreadByte()
		}
	}
}

// take skips c if it comes next, and reports whether it did.
func (s *scanner) take(c byte) (bool, error) {
	next, err := s.peek()
	if err == nil && next == c {
		_, err = s.ReadByte()
	}
	return next == c, err
}

func (s *scanner) expect(c byte) error {
	found, err := s.take(c)
	if err == nil && !found {
		next, _ := s.peek()
		err = fmt.Errorf("the JSON has %q where %q should be", next, c)
	}
	return err
}

// list calls each once per comma-separated item between two brackets. Each must consume the item.
func (s *scanner) list(open, end byte, each func() error) error {
	if err := s.expect(open); err != nil {
		return err
	}
	if empty, err := s.take(end); empty || err != nil {
		return err
	}
	for {
		if err := each(); err != nil {
			return err
		}
		if more, err := s.take(','); err != nil {
			return err
		} else if !more {
			return s.expect(end)
		}
	}
}

// object calls member for each key of an object. Member must consume the value.
func (s *scanner) object(member func(key string) error) error {
	seen := map[string]bool{}
	return s.list('{', '}', func() error {
		var key string
		if err := s.decode("a key", &key); err != nil {
			return err
		}
		if seen[key] {
			return fmt.Errorf("%.40q is given twice", key)
		}
		seen[key] = true
		if err := s.expect(':'); err != nil {
			return err
		}
		return member(key)
	})
}

// literal returns an unquoted token, such as a number or true. The slice is valid until the next read.
func (s *scanner) literal() ([]byte, error) {
	for want := 1; ; {
		_, err := s.Peek(want)
		window, _ := s.Peek(min(s.Buffered(), maxNumberBytes+1))
		for i, c := range window {
			if c <= ',' && c != '+' || c == ']' || c == '}' || c == ':' {
				_, err = s.Discard(i)
				return window[:i], err
			}
		}
		if err != nil {
			return nil, truncatedAtEOF(err)
		}
		want = len(window) + 1
		if len(window) > maxNumberBytes {
			return nil, fmt.Errorf("a number has more than %d characters", maxNumberBytes)
		}
	}
}

// copyValue passes the text of one value to keep, a byte at a time. Runs of white space shrink to one byte.
func (s *scanner) copyValue(keep func(byte) error) error {
	first, err := s.peek()
	if err == nil && first != '"' && first != '[' && first != '{' {
		var literal []byte
		literal, err = s.literal()
		for i := 0; i < len(literal) && err == nil; i++ {
			err = keep(literal[i])
		}
		return err
	}
	for depth, quoted, escaped, spaced := 0, false, false, false; err == nil; {
		var c byte
		c, err = s.ReadByte()
		if err != nil {
			break
		}
		switch {
		case quoted:
			quoted, escaped = escaped || c != '"', !escaped && c == '\\'
		case isSpace(c) && spaced:
			continue
		case c == '"':
			quoted = true
		case c == '[' || c == '{':
			depth++
		case c == ']' || c == '}':
			depth--
		}
		spaced = isSpace(c)
		if depth > maxDepth {
			return errDeep
		}
		err = keep(c)
		if depth == 0 && !quoted {
			break
		}
	}
	return truncatedAtEOF(err)
}

// unmarshal decodes a value of at most limit bytes, and returns its length.
func (s *scanner) unmarshal(to any, limit int, tooLong error) (int, error) {
	var text []byte
	err := s.copyValue(func(c byte) error {
		text = append(text, c)
		if len(text) > limit {
			return tooLong
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	err = json.Unmarshal(text, to)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = fmt.Errorf("%.60s has a %s of the wrong kind", text, wrong.Value)
	}
	return len(text), err
}

// decode decodes a value that counts towards maxHeadBytes. What names it in errors.
func (s *scanner) decode(what string, to any) error {
	n, err := s.unmarshal(to, s.headBytesLeft, errLongHead)
	s.headBytesLeft -= n
	if err != nil {
		return fmt.Errorf("%.40s: %w", what, err)
	}
	return nil
}

// skip discards a value, which still counts towards maxHeadBytes.
func (s *scanner) skip(what string) error { return s.decode(what, new(json.RawMessage)) }

// end fails unless only white space is left.
func (s *scanner) end() error {
	c, err := s.peek()
	if err == nil {
		return fmt.Errorf("the JSON has %q after its end", c)
	}
	if errors.Is(err, errTruncated) {
		return nil
	}
	return err
}
