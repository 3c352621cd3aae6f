package generate

import (
	"strings"

	"golang.org/x/text/encoding/unicode"
)

// A textStream turns the bytes of tokens into text. It holds back the start of a character or of a stop string
// until it knows what follows.
type textStream struct {
	stops      []string
	incomplete []byte
	held       string
}

// add returns the text that some more bytes complete, and whether a stop string follows it.
// If last is set, nothing is held back.
func (s *textStream) add(data []byte, last bool) (text string, stopped bool) {
	text, s.held = s.held+s.decode(data, last), ""
	end := len(text)
	for _, stop := range s.stops {
		if at := strings.Index(text, stop); at >= 0 {
			end, stopped = min(end, at), true
		}
	}
	if stopped || last {
		return text[:end], stopped
	}
	for at := range text {
		for _, stop := range s.stops {
			if strings.HasPrefix(stop, text[at:]) {
				s.held = text[at:]
				return text[:at], false
			}
		}
	}
	return text, false
}

// decode returns the characters that some more bytes complete. Bytes that form none become U+FFFD.
func (s *textStream) decode(data []byte, last bool) string {
	s.incomplete = append(s.incomplete, data...)
	// With space for a U+FFFD in place of each byte, the only error is that the last character is incomplete.
	text := make([]byte, 3*len(s.incomplete))
	written, read, _ := unicode.UTF8.NewDecoder().Transform(text, s.incomplete, last)
	s.incomplete = append(s.incomplete[:0], s.incomplete[read:]...)
	return string(text[:written])
}
