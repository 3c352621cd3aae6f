package main

import (
	"errors"
	"io/fs"
	"path"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A passage is a paragraph of a document.
type passage struct {
	file string
	line int
	text string
}

// readPassages returns the paragraphs of all the .txt and .md files in a folder and its subfolders.
func readPassages(folder fs.FS) (passages []passage, err error) {
	err = fs.WalkDir(folder, ".", func(file string, entry fs.DirEntry, err error) error {
		extension := strings.ToLower(path.Ext(file))
		if err != nil || entry.IsDir() || extension != ".txt" && extension != ".md" {
			return err
		}
		contents, err := fs.ReadFile(folder, file)
		if err != nil {
			return err
		}
		contents, _, err = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), contents)
		passages = append(passages, paragraphs(file, string(contents))...)
		return err
	})
	if err == nil && len(passages) == 0 {
		err = errors.New("it has no .txt or .md file with any text")
	}
	return passages, err
}

// paragraphs divides a document at its empty lines.
func paragraphs(file, document string) (passages []passage) {
	lines, start := append(strings.Split(document, "\n"), ""), 0
	for i, line := range lines {
		if strings.TrimSpace(line) != "" {
			continue
		}
		if i > start {
			passages = append(passages, passage{file, start + 1, strings.Join(lines[start:i], "\n")})
		}
		start = i + 1
	}
	return passages
}
