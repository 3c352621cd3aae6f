package checkpoint

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/format/safetensors"
)

// Contents is what a safetensors file holds.
type Contents struct {
	// Weights has the names of its tensors, in order, without the optimizer's state.
	Weights []string
	// Resumable means that it has the state of a run, and not just weights.
	Resumable bool
	// Identity and Notes are those of the [Training] that saved it.
	Identity, Notes map[string]string
}

// Describe reads the header of a file. A missing file is [os.ErrNotExist].
func Describe(file string) (c Contents, err error) {
	err = withHeader(file, func(_ *os.File, header *safetensors.Header) error {
		c = Contents{
			Weights:   slices.DeleteFunc(slices.Sorted(maps.Keys(header.Tensors)), func(name string) bool { return strings.HasPrefix(name, statePrefix) }),
			Resumable: header.Metadata[stepsKey] != "",
			Identity:  withPrefix(header.Metadata, identityPrefix), Notes: withPrefix(header.Metadata, notePrefix),
		}
		return nil
	})
	return c, err
}

// withHeader opens a file, checks its version, and calls use.
func withHeader(file string, use func(*os.File, *safetensors.Header) error) error {
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer f.Close()
	header, err := readHeader(f)
	if err == nil {
		err = use(f, header)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	return nil
}

func readHeader(f *os.File) (*safetensors.Header, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	header, err := safetensors.Read(f, info.Size())
	if err != nil {
		return nil, err
	}
	if v := cmp.Or(header.Metadata[versionKey], version); v != version {
		return nil, fmt.Errorf("it has version %q of the format, and this ebb reads %s: upgrade ebb", v, version)
	}
	return header, nil
}

// withPrefix returns the entries whose keys have a prefix, without that prefix.
func withPrefix(metadata map[string]string, prefix string) map[string]string {
	entries := map[string]string{}
	for key, value := range metadata {
		if name, found := strings.CutPrefix(key, prefix); found {
			entries[name] = value
		}
	}
	return entries
}

// checkIdentity compares what both the file and t have in their identities.
func (t Training) checkIdentity(metadata map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(t.Identity)) {
		if saved, found := metadata[identityPrefix+name]; found && saved != t.Identity[name] {
			return fmt.Errorf("it was made with other %s: it has %q, and this training has %q", name, saved, t.Identity[name])
		}
	}
	return nil
}
