package text

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/arch"
	"github.com/ebb/ebb/internal/format/peft"
	"github.com/ebb/ebb/internal/format/safetensors"
	"github.com/ebb/ebb/internal/sys/atomicfile"
)

// companionFiles go with a model's weights and configuration, and training does not change them.
var companionFiles = strings.Fields(`tokenizer.json tokenizer_config.json special_tokens_map.json added_tokens.json vocab.txt
	vocab.json merges.txt tokenizer.model sentencepiece.bpe.model generation_config.json chat_template.jinja chat_template.json`)

func exists(folder, file string) bool {
	_, err := os.Stat(filepath.Join(folder, file))
	return err == nil
}

// copiesOf returns entries that copy those of some files that a folder has.
func copiesOf(folder string, files ...string) (entries []atomicfile.Entry) {
	for _, file := range files {
		if !exists(folder, file) {
			continue
		}
		entries = append(entries, atomicfile.Entry{Name: file, Fill: func(w io.Writer) error {
			f, err := os.Open(filepath.Join(folder, file))
			if err != nil {
				return err
			}
			defer f.Close()
			_, err = io.Copy(w, f)
			return err
		}})
	}
	return entries
}

func textEntry(file string, text []byte) atomicfile.Entry {
	return atomicfile.Entry{Name: file, Fill: func(w io.Writer) error {
		_, err := w.Write(text)
		return err
	}}
}

func weightsEntry(file string, outputs []safetensors.Output) atomicfile.Entry {
	return atomicfile.Entry{Name: file, Fill: func(w io.Writer) error { return safetensors.WriteAll(w, outputs) }}
}

// checkOutputFolder fails if a folder is the source, or has a file that shows it to belong to something else.
func checkOutputFolder(folder, source string, foreignFiles ...string) error {
	to, errOfFolder := os.Stat(folder)
	from, errOfSource := os.Stat(source)
	if errOfFolder == nil && errOfSource == nil && os.SameFile(to, from) {
		return fmt.Errorf("cannot write %s: the original weights are there, so choose another folder", folder)
	}
	for _, file := range foreignFiles {
		if exists(folder, file) {
			return fmt.Errorf("cannot write %s: its %s belongs to another model, so choose another folder", folder, file)
		}
	}
	return nil
}

// checkModelFolder is checkOutputFolder for a whole model. What it does not replace must not be taken for a part of it.
func checkModelFolder(folder, source string) error {
	notReplaced := slices.DeleteFunc(slices.Clone(companionFiles), func(file string) bool { return exists(source, file) })
	return checkOutputFolder(folder, source, append(notReplaced, peft.ConfigFile, arch.ModulesFile, safetensors.IndexFile)...)
}
