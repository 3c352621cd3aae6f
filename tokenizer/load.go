package tokenizer

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/ebb/ebb/internal/format/gguf"
)

// Load reads a tokenizer.json, a vocab.txt, a vocab.json with the merges.txt in its folder, or a folder that has
// one of these, preferring them in that order. The last two take their settings from tokenizer_config.json.
// It also reads the tokenizer in a GGUF file.
func Load(path string, allocate Allocator) (*Tokenizer, error) {
	if gguf.Is(path) {
		return loadGGUF(path, allocate)
	}
	path, err := findFile(path)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var t *Tokenizer
	if filepath.Ext(path) == ".txt" || filepath.Base(path) == "vocab.json" {
		t, err = readVocabularyFile(file, allocate)
	} else {
		t, err = Read(file, allocate)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

func findFile(path string) (string, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return path, err
	}
	for _, name := range []string{"tokenizer.json", "vocab.txt", "vocab.json"} {
		if _, err := os.Stat(filepath.Join(path, name)); !errors.Is(err, os.ErrNotExist) {
			return filepath.Join(path, name), err
		}
	}
	return "", fmt.Errorf("%s has no tokenizer.json, vocab.txt or vocab.json: %w", path, os.ErrNotExist)
}
