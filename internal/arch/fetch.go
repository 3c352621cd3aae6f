package arch

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/format/onnx"
	"github.com/ebb/ebb/internal/format/safetensors"
)

// Get fetches one file of a remote model and returns its local path. Its error matches [fs.ErrNotExist] if the model
// has no such file. The Fetch functions call it for just the files that loading will read.
type Get = func(file string) (path string, err error)

// getOptional fetches those of the files that the model has.
func getOptional(get Get, files ...string) error {
	for _, file := range files {
		if _, err := get(file); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// getFirst fetches the first of the files that the model has, and returns its name and its local path.
func getFirst(get Get, files ...string) (file, local string, err error) {
	var firstErr error
	for _, file := range files {
		local, err := get(file)
		if !errors.Is(err, fs.ErrNotExist) {
			return file, local, err
		}
		if firstErr == nil {
			firstErr = err
		}
	}
	return "", "", fmt.Errorf("it needs %s, but %w", strings.Join(files, " or "), firstErr)
}

// inFolder returns a Get whose names are relative to one of the model's folders.
func inFolder(get Get, folder string) Get {
	return func(file string) (string, error) { return get(path.Join(folder, file)) }
}

// FetchTokenizer fetches a tokenizer, and no weights.
func FetchTokenizer(get Get) error {
	file, _, err := getFirst(get, "tokenizer.json", "vocab.txt", "vocab.json")
	if err != nil || file == "tokenizer.json" {
		return err
	}
	if file == "vocab.json" {
		if _, err := get("merges.txt"); err != nil {
			return err
		}
	}
	return getOptional(get, ConfigFile, "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
}

// FetchEncoder fetches what [ReadSentence], [ReadConfig], [Open] and the tokenizer read. The weights come last, so
// that a model which cannot be used is refused before the large download.
func FetchEncoder(get Get) error {
	encoderFolder, denseFolders, err := fetchSentence(get)
	if err != nil {
		return err
	}
	encoder := inFolder(get, encoderFolder)
	configFile, err := encoder(ConfigFile)
	if err != nil {
		return err
	}
	c, err := ReadConfig(filepath.Dir(configFile))
	if err == nil {
		err = FetchTokenizer(encoder)
	}
	if err == nil {
		err = getOptional(encoder, "tokenizer_config.json")
	}
	for i := 0; err == nil && i < len(denseFolders); i++ {
		err = fetchSafetensors(inFolder(get, denseFolders[i]))
	}
	if err != nil {
		return err
	}
	return fetchWeights(encoder, c)
}

// fetchSentence fetches the settings of sentence-transformers, and returns the folders that have weights.
func fetchSentence(get Get) (encoderFolder string, denseFolders []string, err error) {
	var modules []struct{ Path, Type string }
	modulesFile, err := get(ModulesFile)
	if err == nil {
		err = ReadJSON(modulesFile, &modules, false)
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	for i := 0; err == nil && i < len(modules); i++ {
		switch m := modules[i]; className(m.Type) {
		case "Transformer":
			encoderFolder = m.Path
		case "Dense":
			denseFolders = append(denseFolders, m.Path)
			fallthrough
		case "Pooling":
			_, err = get(path.Join(m.Path, ConfigFile))
		}
	}
	if err == nil {
		err = getOptional(get, PromptsFile, path.Join(encoderFolder, TransformerFile))
	}
	if err == nil && modules != nil {
		_, err = ReadSentence(filepath.Dir(modulesFile))
	}
	return encoderFolder, denseFolders, err
}

// fetchWeights makes the same choice as [Open] between safetensors and an ONNX file.
func fetchWeights(get Get, c *Config) error {
	whyNotBuilt := c.unsupported()
	if whyNotBuilt == nil {
		whyNotBuilt = fetchSafetensors(get)
		if !errors.Is(whyNotBuilt, fs.ErrNotExist) {
			return whyNotBuilt
		}
	}
	_, err := FetchONNX(get)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s, and there is no %s to run instead", whyNotBuilt.Error(), strings.Join(ONNXFiles, " or "))
	}
	return err
}

func fetchSafetensors(get Get) error {
	file, local, err := getFirst(get, safetensors.SingleFile, safetensors.IndexFile)
	if err != nil || file == safetensors.SingleFile {
		return err
	}
	var index struct {
		Shards map[string]string `json:"weight_map"`
	}
	if err := ReadJSON(local, &index, false); err != nil {
		return err
	}
	for _, shard := range slices.Compact(slices.Sorted(maps.Values(index.Shards))) {
		if _, err := get(shard); err != nil {
			return fmt.Errorf("a shard that %s names: %s", file, err.Error()) // not wrapped, since the model does have safetensors
		}
	}
	return nil
}

// FetchONNX fetches the model's ONNX file with its external data, and returns its local path.
func FetchONNX(get Get) (string, error) {
	file, local, err := getFirst(get, ONNXFiles...)
	if err != nil {
		return "", err
	}
	// Only the model says which data files it has, so load it. A fault in the model itself is left to its user to report.
	remote := &fetchingFS{get: get}
	if m, err := onnx.OpenFS(remote, file); err == nil {
		return local, m.Close()
	}
	if remote.err != nil {
		return "", fmt.Errorf("the external data of %s: %s", file, remote.err.Error()) // not wrapped, since the model does have the file
	}
	return local, nil
}

// A fetchingFS fetches each file as it is opened, and remembers a failure.
type fetchingFS struct {
	get Get
	err error
}

func (f *fetchingFS) Open(name string) (fs.File, error) {
	local, err := f.get(name)
	if err != nil {
		f.err = err
		return nil, err
	}
	return os.Open(local)
}
