package tokenizer

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

// A decodeStep rewrites the next tokens of a stream, and may change the slice that it is given.
// It may hold some text back until it knows what follows, but not once last is set.
type decodeStep func(tokens []string, last bool) []string

// A decoder starts a step for a new stream.
type decoder func() decodeStep

func newDecoders(s Step) ([]decoder, error) {
	if s == nil {
		return []decoder{wordPieceDecoder("", false)}, nil
	}
	// After Fuse or ByteLevel the text counts as one token, although a stream passes it on in parts.
	fused := false
	return buildSteps(s, "decoders", func(step Step) ([]decoder, error) {
		d, err := newDecoder(step, fused)
		if fused && step["type"] != "Strip" && step["type"] != "Fuse" {
			return []decoder{holdAll, d}, err
		}
		fused = fused || step["type"] == "Fuse" || step["type"] == "ByteLevel"
		return []decoder{d}, err
	})
}

func newDecoder(step Step, fused bool) (decoder, error) {
	settings := struct {
		Prefix, Suffix, Content string
		Pattern                 patternSetting
		Start, Stop             int
		Cleanup                 bool
		Pad                     string `json:"pad_token"`
		Delimiter               string `json:"word_delimiter_token"`
	}{Prefix: "##", Suffix: "</w>", Cleanup: true, Pad: "<pad>", Delimiter: "|"}
	if err := step.read(&settings); err != nil {
		return nil, err
	}
	switch step["type"] {
	case "WordPiece":
		return wordPieceDecoder(settings.Prefix, settings.Cleanup), nil
	case "ByteLevel":
		return decodeByteLevel, nil
	case "ByteFallback":
		return decodeByteTokens, nil
	case "Fuse":
		return eachToken(func(token string, _ bool) string { return token }), nil
	case "Strip":
		return stripDecoder(settings.Content, settings.Start, settings.Stop, fused), nil
	case "BPEDecoder":
		return suffixDecoder(settings.Suffix), nil
	case "CTC":
		return ctcDecoder(settings.Pad, settings.Delimiter, settings.Cleanup), nil
	case "Replace":
		find, err := settings.Pattern.compile()
		replace := replacing(find, settings.Content)
		return eachToken(func(token string, _ bool) string {
			if settings.Pattern.Regex == "" {
				return strings.ReplaceAll(token, settings.Pattern.String, settings.Content)
			}
			return string(replace(new(encoder), piece{text: []byte(token)}).text)
		}), err
	case "Metaspace":
		m, err := readMetaspace(step)
		return eachToken(func(token string, first bool) string {
			if first && m.Prepend != "never" {
				return strings.ReplaceAll(token, m.Replacement, "")
			}
			return strings.ReplaceAll(token, m.Replacement, " ")
		}), err
	}
	return nil, unsupported(step["type"])
}

func eachToken(rewrite func(token string, first bool) string) decoder {
	return func() decodeStep {
		first := true
		return func(tokens []string, _ bool) []string {
			for i, token := range tokens {
				tokens[i], first = rewrite(token, first), false
			}
			return tokens
		}
	}
}

// holdAll passes the whole stream on at its end, as one token.
func holdAll() decodeStep {
	var held []string
	return func(tokens []string, last bool) []string {
		held = append(held, tokens...)
		if !last {
			return nil
		}
		return []string{strings.Join(held, "")}
	}
}

// wordPieceDecoder puts a space before each token that does not continue a word.
func wordPieceDecoder(prefix string, cleanup bool) decoder {
	return eachToken(func(token string, first bool) string {
		switch rest, continues := strings.CutPrefix(token, prefix); {
		case first:
		case continues && prefix != "":
			token = rest
		default:
			token = " " + token
		}
		if cleanup {
			return cleanUp(token)
		}
		return token
	})
}

// cleanUp removes the space before English punctuation and contractions.
func cleanUp(text string) string {
	for _, r := range [...][2]string{
		{" .", "."}, {" ?", "?"}, {" !", "!"}, {" ,", ","}, {" ' ", "'"}, {" n't", "n't"},
		{" 'm", "'m"}, {" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"},
	} {
		text = strings.ReplaceAll(text, r[0], r[1])
	}
	return text
}

func decodeByteLevel() decodeStep {
	var held []byte
	repair := unicode.UTF8.NewDecoder()
	return func(tokens []string, last bool) []string {
		for _, token := range tokens {
			held = appendTokenBytes(held, token)
		}
		// With space for a U+FFFD in place of each byte, the only error is that the last character is incomplete.
		text := make([]byte, 3*len(held))
		written, read, _ := repair.Transform(text, held, last)
		held = append(held[:0], held[read:]...)
		return append(tokens[:0], string(text[:written]))
	}
}

// decodeByteTokens joins each run of tokens such as <0xE2>. If a run is not UTF-8, all of its bytes become U+FFFD,
// except for those characters that a stream has already passed on.
func decodeByteTokens() decodeStep {
	var run []byte
	return func(tokens []string, last bool) (out []string) {
		endRun := func() {
			if !utf8.Valid(run) {
				out = append(out, slices.Repeat([]string{"\uFFFD"}, len(run))...)
			} else if len(run) > 0 {
				out = append(out, string(run))
			}
			run = run[:0]
		}
		for _, token := range tokens {
			if b, ok := parseByteToken(token); ok {
				run = append(run, b)
			} else {
				endRun()
				out = append(out, token)
			}
		}
		if last || utf8.FullRune(run) {
			endRun()
		}
		return out
	}
}

func parseByteToken(token string) (byte, bool) {
	if len(token) != len("<0xE2>") || !strings.HasPrefix(token, "<0x") || !strings.HasSuffix(token, ">") {
		return 0, false
	}
	b, err := strconv.ParseUint(token[3:5], 16, 8)
	return byte(b), err == nil
}

// stripDecoder removes up to start copies of content from the start of each token, and up to stop from its end.
func stripDecoder(content string, start, stop int, fused bool) decoder {
	return func() decodeStep {
		remaining, held := start, ""
		return func(tokens []string, _ bool) []string {
			for i, token := range tokens {
				if !fused {
					remaining, held = start, ""
				}
				for ; remaining > 0 && content != "" && strings.HasPrefix(token, content); remaining-- {
					token = token[len(content):]
				}
				if token != "" {
					remaining = 0
				}
				token = held + token
				end := len(token)
				for n := 0; n < stop && content != "" && strings.HasSuffix(token[:end], content); n++ {
					end -= len(content)
				}
				tokens[i], held = token[:end], token[end:]
			}
			return tokens
		}
	}
}

// suffixDecoder turns the suffix that ends a word into a space, except in the last token.
func suffixDecoder(suffix string) decoder {
	return func() decodeStep {
		var held []string
		return func(tokens []string, last bool) []string {
			tokens, held = slices.Concat(held, tokens), nil
			for i, token := range tokens {
				switch {
				case i < len(tokens)-1:
					tokens[i] = strings.ReplaceAll(token, suffix, " ")
				case last:
					tokens[i] = strings.ReplaceAll(token, suffix, "")
				case strings.Contains(token, suffix):
					held = tokens[i:]
				}
			}
			return tokens[:len(tokens)-len(held)]
		}
	}
}

// ctcDecoder drops the repeats and the padding from a speech model's output.
func ctcDecoder(pad, delimiter string, cleanup bool) decoder {
	return func() decodeStep {
		previous := ""
		return func(tokens []string, _ bool) (out []string) {
			for _, token := range tokens {
				text := strings.ReplaceAll(token, pad, "")
				if cleanup {
					text = strings.ReplaceAll(cleanUp(text), delimiter, " ")
				}
				if token != previous && text != "" {
					out = append(out, text)
				}
				previous = token
			}
			return out
		}
	}
}
