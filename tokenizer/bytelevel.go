package tokenizer

// Byte-level vocabularies write each byte as a printable character: its own in Latin-1
// where that is printable, and otherwise the next free one from U+0100 on.
var byteToRune, runeToByte = func() (runes [256]rune, bytes [256 + 68]byte) {
	next := rune(256)
	for b := range runes {
		runes[b] = rune(b)
		if b <= ' ' || b >= 0x7F && b <= 0xA0 || b == 0xAD {
			runes[b] = next
			next++
		}
		bytes[runes[b]] = byte(b)
	}
	return runes, bytes
}()

// byteLevelSpace is how a space is written.
const byteLevelSpace = 'Ġ'

// byteLevel returns p with each byte written as a character.
func (b *buffer) byteLevel(p piece) piece {
	b.reset(p)
	for i, c := range p.text {
		b.write(byteToRune[c], i)
	}
	return b.piece
}

// appendTokenBytes reverses byteLevel. A token that is not written that way, such as an added one, stands for itself.
func appendTokenBytes(data []byte, token string) []byte {
	before := len(data)
	for _, r := range token {
		if int(r) >= len(runeToByte) || byteToRune[runeToByte[r]] != r {
			return append(data[:before], token...)
		}
		data = append(data, runeToByte[r])
	}
	return data
}

func byteLevelSplitters(prefixSpace, splitWords bool) (steps []splitter) {
	if prefixSpace {
		steps = append(steps, func(s *stage, p piece) {
			if p.text[0] != ' ' {
				p = s.buffer.prepend(" ", p)
			}
			s.emit(p)
		})
	}
	if splitWords {
		steps = append(steps, dividing(gpt2Words, splitRule{}))
	}
	return append(steps, func(s *stage, p piece) { s.emit(s.buffer.byteLevel(p)) })
}
