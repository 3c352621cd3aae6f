package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ebb/ebb/cmd/ebb/internal/textfile"
	"github.com/ebb/ebb/internal/format/npy"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/atomicfile"
	"github.com/ebb/ebb/serve/jobs"
)

// An embedding job has this many texts or bytes: about a second of work, in one message.
const textsPerJob, bytesPerJob = 256, 48 << 10

// A corpus is files of texts that submit has workers embed. Each file is divided into jobs, which wait with their
// results in a hidden folder beside its output until all are done. So an interrupted call can be repeated.
type corpus struct {
	settings  jobs.Texts
	documents []document
	truncated int
	lock      *flock.Flock
	// origins says, for each job's hidden file, where its texts came from.
	origins map[string]string
}

// A document is a file of texts, with its jobs in order.
type document struct {
	jobs.File
	parts []jobs.File
}

func (d document) partsFolder() string {
	return filepath.Join(filepath.Dir(d.Output), "."+filepath.Base(d.Output)+".parts")
}

func (c *corpus) register(flags *pflag.FlagSet) {
	set := func(to **string) func(string) error {
		return func(value string) error {
			*to = &value
			return nil
		}
	}
	flags.Func("prompt", "put a `TEXT` before each text, in place of the model's default prompt", set(&c.settings.Prompt))
	flags.Func("prompt-name", "use the model's prompt of this `NAME`, such as query", set(&c.settings.PromptName))
	flags.Func("dimensions", "keep only the first `N` elements of each vector", wholeNumber(&c.settings.Dimensions, 1))
}

func (c *corpus) hasSettings() bool {
	return c.settings.Prompt != nil || c.settings.PromptName != nil || c.settings.Dimensions != 0
}

// divide returns the jobs for a file of texts, or for a folder of such files. It skips a file whose output is newer.
func (c *corpus) divide(command *cobra.Command, model, from, to string) (parts []jobs.File, err error) {
	name := filepath.Base(from)
	files := []jobs.File{{Input: from, Output: filepath.Join(to, strings.TrimSuffix(name, filepath.Ext(name))+".npz")}}
	if info, err := os.Stat(from); err == nil && info.IsDir() {
		files, err = pairFiles(from, to, ".txt", ".jsonl", ".ndjson")
		if err != nil {
			return nil, err
		}
	} else if slices.Contains([]string{".npz", ".npy"}, strings.ToLower(filepath.Ext(from))) {
		return nil, fmt.Errorf("%s is a NumPy file: name the folder that it is in", from)
	}
	if files == nil {
		return nil, fmt.Errorf("the folder %s has no .npz or .npy file, and no .txt or .jsonl file of texts", from)
	}
	if err := os.MkdirAll(to, 0o777); err != nil {
		return nil, err
	}
	// A second call with this folder waits, or the first would remove the parts under it. Not all systems can lock a folder.
	c.lock = flock.New(to, flock.SetFlag(os.O_RDONLY))
	if locked, err := c.lock.TryLock(); !locked && err == nil {
		fmt.Fprintf(command.ErrOrStderr(), "waiting for another submit to %s\n", printable(to))
		if _, err := c.lock.TryLockContext(command.Context(), time.Second/4); err != nil {
			return nil, err
		}
	}
	c.origins = map[string]string{}
	for _, f := range files {
		in, inErr := os.Stat(f.Input)
		if out, err := os.Stat(f.Output); inErr == nil && err == nil && !out.ModTime().Before(in.ModTime()) {
			fmt.Fprintf(command.ErrOrStderr(), "%s is skipped, since %s is newer\n", printable(f.Input), printable(f.Output))
			continue
		}
		d := document{File: f}
		if err := d.divide(model, c.settings, c.origins); err != nil {
			return nil, fmt.Errorf("%s: %w", f.Input, err)
		}
		c.documents, parts = append(c.documents, d), append(parts, d.parts...)
	}
	return parts, nil
}

func (d *document) divide(model string, job jobs.Texts, origins map[string]string) error {
	file, err := os.Open(d.Input)
	if err != nil {
		return err
	}
	defer file.Close()
	texts := textfile.NewReader(file, textfile.IsJSONLines(d.Input))
	for first := 1; ; first += len(job.Inputs) {
		job.Inputs, err = texts.Next(textsPerJob, bytesPerJob)
		// A file with no texts still gets one job, since only a worker knows the width of its empty matrix.
		if err != nil || len(job.Inputs) == 0 && len(d.parts) > 0 {
			return err
		}
		body, _ := json.Marshal(job) // strings and numbers cannot fail
		// The name says what is in the part, so one that is left from other texts, settings or models is never taken for it.
		part := filepath.Join(d.partsFolder(), fmt.Sprintf("texts-%d-%d-%.8x", first, first+len(job.Inputs)-1, sha256.Sum256(append([]byte(model), body...))))
		d.parts = append(d.parts, jobs.File{Input: part + ".json", Output: part + ".npz"})
		origins[part+".json"] = d.Input
		if len(job.Inputs) > 0 {
			origins[part+".json"] = fmt.Sprintf("%s, texts %d to %d", d.Input, first, first+len(job.Inputs)-1)
		}
		if earlier, _ := os.ReadFile(part + ".json"); bytes.Equal(earlier, body) {
			continue
		}
		if err := os.MkdirAll(d.partsFolder(), 0o777); err != nil {
			return err
		}
		err = atomicfile.Write(part+".json", func(w io.Writer) error {
			_, err := w.Write(body)
			return err
		})
		if err != nil {
			return err
		}
	}
}

// nameOrigins makes the failures of jobs start with the user's file and the texts in it, in place of a hidden file.
func (c *corpus) nameOrigins(failures []error) {
	for i, failure := range failures {
		part, cause, _ := strings.Cut(failure.Error(), ".json: ")
		if origin, found := c.origins[part+".json"]; found {
			failures[i] = fmt.Errorf("%s: %s", origin, cause)
		}
	}
}

func (c *corpus) close() {
	if c.lock != nil {
		_ = c.lock.Close() // exiting releases it too
	}
}

// join writes the output of each document whose jobs are all done, and removes its parts.
func (c *corpus) join() error {
	for _, d := range c.documents {
		unfinished := slices.ContainsFunc(d.parts, func(part jobs.File) bool {
			_, err := os.Stat(part.Output)
			return errors.Is(err, fs.ErrNotExist)
		})
		if unfinished { // submit reports the job that failed
			continue
		}
		if err := atomicfile.Build(d.Output, func(file *atomicfile.File) error { return c.concatenate(file, d.parts) }); err != nil {
			return err
		}
		if err := os.RemoveAll(d.partsFolder()); err != nil {
			return err
		}
	}
	return nil
}

func (c *corpus) concatenate(file *atomicfile.File, parts []jobs.File) error {
	var matrix *npy.MatrixWriter
	for _, part := range parts {
		vectors, width, truncated, err := readEmbeddings(part.Output)
		if err == nil && matrix == nil {
			matrix, err = npy.NewMatrixWriter(file, "embeddings", width)
		}
		for ; err == nil && len(vectors) > 0; vectors = vectors[width:] {
			err = matrix.Add(vectors[:width])
		}
		if err != nil {
			return err
		}
		c.truncated += truncated
	}
	return matrix.Close()
}

func readEmbeddings(name string) (vectors []float32, width, truncated int, err error) {
	f, err := npy.Open(name)
	if err != nil {
		return nil, 0, 0, err
	}
	defer f.Close()
	if len(f.Arrays) != 2 || len(f.Arrays[0].Shape) != 2 {
		return nil, 0, 0, fmt.Errorf("%s is not the result of an embedding job: remove it", name)
	}
	vectors, cut := make([]float32, f.Arrays[0].Shape.Len()), make([]byte, f.Arrays[1].Shape.Len())
	err = errors.Join(f.Arrays[0].Read(tensor.Raw(vectors), tensor.Float32), f.Arrays[1].Read(cut, tensor.Bool))
	return vectors, f.Arrays[0].Shape[1], bytes.Count(cut, []byte{1}), err
}
