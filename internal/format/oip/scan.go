package oip

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

var (
	errCutShort = errors.New("the message is cut short")
	errLongHead = fmt.Errorf("the JSON is over the limit of %d bytes besides the tensors' data", mostHead)
	errDeep     = fmt.Errorf("the JSON is nested more than %d deep", mostDepth)
)

// A scanner finds the ends of JSON values in a stream. Small ones go to encoding/json, which
// would hold all of a tensor's text on the Go heap.
type scanner struct {
	*bufio.Reader
	allowance int // what is left of mostHead
}

func newScanner(r io.Reader) *scanner {
	return &scanner{bufio.NewReaderSize(r, bufferedBytes), mostHead}
}

func cutShort(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errCutShort
	}
	return err
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\r' || c == '\t' }

// peek skips space, and returns the byte after it.
func (s *scanner) peek() (byte, error) {
	for {
		c, err := s.ReadByte()
		if err != nil {
			return 0, cutShort(err)
		}
		if !isSpace(c) {
			return c, s.UnreadByte()
		}
	}
}

// take skips c if it comes next.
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

// list calls each for the items between two brackets.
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

// object calls member at the value of each key.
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

// word returns a number or the like, which is valid until the next read.
func (s *scanner) word() ([]byte, error) {
	for want := 1; ; {
		_, err := s.Peek(want)
		window, _ := s.Peek(min(s.Buffered(), mostNumber+1))
		for i, c := range window {
			if c <= ',' && c != '+' || c == ']' || c == '}' || c == ':' {
				_, err = s.Discard(i)
				return window[:i], err
			}
		}
		if err != nil {
			return nil, cutShort(err)
		}
		if want = len(window) + 1; len(window) > mostNumber {
			return nil, fmt.Errorf("a number has more than %d characters", mostNumber)
		}
	}
}

// copyValue passes the text of one value to keep, without space between its tokens.
func (s *scanner) copyValue(keep func(byte) error) error {
	first, err := s.peek()
	if err == nil && first != '"' && first != '[' && first != '{' {
		var word []byte
		word, err = s.word()
		for i := 0; i < len(word) && err == nil; i++ {
			err = keep(word[i])
		}
		return err
	}
	for depth, quoted, escaped, spaced := 0, false, false, false; err == nil; {
		var c byte
		if c, err = s.ReadByte(); err != nil {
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
		if spaced = isSpace(c); depth > mostDepth {
			return errDeep
		}
		if err = keep(c); depth == 0 && !quoted {
			break
		}
	}
	return cutShort(err)
}

// unmarshal decodes a value of at most limit bytes, and returns its length.
func (s *scanner) unmarshal(to any, limit int, tooLong error) (int, error) {
	var text []byte
	err := s.copyValue(func(c byte) error {
		if text = append(text, c); len(text) > limit {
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

// decode decodes a value of the head.
func (s *scanner) decode(what string, to any) error {
	n, err := s.unmarshal(to, s.allowance, errLongHead)
	if s.allowance -= n; err != nil {
		return fmt.Errorf("%.40s: %w", what, err)
	}
	return nil
}

// skip passes over a value of the head that nobody reads.
func (s *scanner) skip(what string) error { return s.decode(what, new(json.RawMessage)) }

// end fails unless only space is left.
func (s *scanner) end() error {
	c, err := s.peek()
	if err == nil {
		return fmt.Errorf("the JSON has %q after its end", c)
	}
	if errors.Is(err, errCutShort) {
		return nil
	}
	return err
}
