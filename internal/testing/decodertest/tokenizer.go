package decodertest

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// FirstByte is the id of the byte 0 in the tokenizer of [Model.WriteTokenizer].
const FirstByte = 3

const chatTemplate = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}" +
	"{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"

// WriteTokenizer adds a chat template to a folder, and a tokenizer that gives each byte of a text a token.
// The tokens before the bytes are <|pad|>, <|im_start|> and <|im_end|>, and those after them are words such as " w259".
func (m *Model) WriteTokenizer(folder string) error {
	vocabulary, added := map[string]int{}, []map[string]any(nil)
	for id, token := range []string{"<|pad|>", "<|im_start|>", "<|im_end|>"} {
		vocabulary[token], added = id, append(added, map[string]any{"id": id, "content": token, "special": true})
	}
	standIn := rune(256) // GPT-2's vocabulary writes unprintable bytes as the characters from here on
	for b := range rune(256) {
		letter := b
		if b <= ' ' || b >= 127 && b <= 160 || b == 173 {
			letter, standIn = standIn, standIn+1
		}
		vocabulary[string(letter)] = FirstByte + int(b)
	}
	for id := len(vocabulary); id < m.Vocabulary; id++ {
		vocabulary[fmt.Sprint("Ġw", id)] = id
	}
	byteLevel := map[string]any{"type": "ByteLevel", "add_prefix_space": false}
	text, err := json.Marshal(map[string]any{
		"added_tokens": added, "pre_tokenizer": byteLevel, "decoder": byteLevel,
		"model": map[string]any{"type": "BPE", "vocab": vocabulary, "merges": []string{}},
	})
	return errors.Join(err,
		os.WriteFile(filepath.Join(folder, "tokenizer.json"), text, 0o600),
		os.WriteFile(filepath.Join(folder, "chat_template.jinja"), []byte(chatTemplate), 0o600))
}
