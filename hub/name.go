package hub

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	repoPattern         = regexp.MustCompile(`^(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}$`)
	commitPattern       = regexp.MustCompile(`^[0-9a-f]{40}$`)
	quantizationPattern = regexp.MustCompile(`^\w[\w.-]*$`)
	modelSuffixes       = []string{".onnx", ".gguf", ".safetensors", ".json", ".txt", ".bin", ".pt", ".pth"}
)

// A model is a repository at a revision.
type model struct {
	repo, revision string
	// quantization, if set, chooses one of the repository's GGUF files.
	quantization string
}

func parseName(name string) (model, error) {
	repo, revision, pinned := strings.Cut(name, "@")
	repo, quantization, chosen := strings.Cut(repo, ":")
	if !chosen {
		revision, quantization, chosen = strings.Cut(revision, ":")
	}
	if !pinned {
		revision = "main"
	}
	// The cache joins a name's parts with "--", so a part that has it would be ambiguous.
	if !repoPattern.MatchString(repo) || strings.Contains(repo, "--") || strings.Contains(repo, "..") || !isRelative(revision) ||
		chosen && !quantizationPattern.MatchString(quantization) {
		return model{}, fmt.Errorf("%q is no model's name, which has the form owner/model[:quantization][@revision]", name)
	}
	return model{repo, revision, quantization}, nil
}

// isRelative reports whether a slash-separated name stays inside any folder that it is joined to.
func isRelative(name string) bool {
	_, err := filepath.Localize(name)
	return err == nil && name != "."
}

// IsName reports whether a word that a user gave for a model is a name on the hub, and not a path.
// A path always wins: the word is a name only if no such path exists, it has at most one slash and no
// suffix of a model's file, and its first part is not a local folder.
func IsName(word string) bool {
	m, err := parseName(word)
	if err != nil || slices.Contains(modelSuffixes, strings.ToLower(path.Ext(m.repo))) {
		return false
	}
	if _, err := os.Lstat(word); err == nil {
		return false
	}
	owner, _, hasOwner := strings.Cut(m.repo, "/")
	info, err := os.Stat(owner)
	return !hasOwner || err != nil || !info.IsDir()
}
