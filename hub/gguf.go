package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
)

const maxListingBytes = 2 << 20

var (
	// ggufPattern finds a GGUF file's stem, and which part it is of a model that is split.
	ggufPattern = regexp.MustCompile(`(?i)^(.*?)(-\d{5}-of-\d{5})?\.gguf$`)
	// labelPattern finds the quantization at the end of a stem. Unsloth marks its own mixes with "UD-".
	labelPattern = regexp.MustCompile(`(?i)(?:^|[-._])((?:UD-)?(?:[IT]?Q\d\w*|B?FP?(?:16|32)|MXFP4\w*))$`)
)

// FetchModel is like [Client.Fetch] for a name that may choose one of a repository's GGUF files by its quantization,
// as in "owner/model:Q4_K_M", or by its name. It then fetches just that file, with all its parts if it is split, and
// returns its path. If the name has no such choice and the repository lacks what choose needs, the error lists the
// GGUF files that it has.
func (c *Client) FetchModel(ctx context.Context, name string, choose Choice) (path string, err error) {
	f, err := c.newFetch(name)
	if err != nil {
		return "", err
	}
	if f.quantization == "" {
		path, err = c.Fetch(ctx, name, choose)
		return path, f.withChoices(ctx, err)
	}
	err = f.run(ctx, func(get func(string) (string, error)) error {
		parts, err := f.chooseGGUF(ctx)
		if err != nil {
			return err
		}
		path = f.cache.snapshot(f.commit, parts[0])
		return Files(parts...)(get)
	})
	if err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	return path, nil
}

// withChoices adds the repository's GGUF files to the error for a file that it lacks.
func (f *fetch) withChoices(ctx context.Context, err error) error {
	if !errors.Is(err, fs.ErrNotExist) || f.start() != nil {
		return err
	}
	files, _ := f.list(ctx) // without the list, the first error is all that there is to say
	choices := labels(ggufModels(files))
	if len(choices) == 0 {
		return err
	}
	return fmt.Errorf("%w. It has GGUF files: choose one of %s, as in %s:%s", err, strings.Join(choices, ", "), f.repo, choices[0])
}

// chooseGGUF returns the parts of the model that the name chooses, in order.
func (f *fetch) chooseGGUF(ctx context.Context) ([]string, error) {
	files, err := f.list(ctx)
	if err != nil {
		return nil, err
	}
	all := ggufModels(files)
	matching := slices.DeleteFunc(slices.Clone(all), func(m ggufModel) bool {
		return !strings.EqualFold(m.label, f.quantization) && !strings.EqualFold(path.Base(m.stem), strings.TrimSuffix(f.quantization, ".gguf"))
	})
	switch {
	case len(matching) == 1:
		return matching[0].parts, nil
	case len(matching) > 1:
		return nil, fmt.Errorf("several files match: choose one of %s", strings.Join(labels(matching), ", "))
	case f.unreachable != nil:
		return nil, missingError(fmt.Sprintf("the cache at %s has no such file, only %q, and %v", f.Cache, labels(all), f.unreachable))
	case len(all) == 0:
		return nil, missingError("the model has no GGUF files")
	}
	return nil, missingError("the model has no such file: choose one of " + strings.Join(labels(all), ", "))
}

// A ggufModel is one file, or the parts of one that is split.
type ggufModel struct {
	stem, label string
	parts       []string
}

func ggufModels(files []string) (models []ggufModel) {
	for _, file := range slices.Sorted(slices.Values(files)) {
		match := ggufPattern.FindStringSubmatch(file)
		if match == nil || strings.Contains(strings.ToLower(path.Base(file)), "mmproj") { // which is a model's part for pictures
			continue
		}
		if last := len(models) - 1; last >= 0 && models[last].stem == match[1] && match[2] != "" {
			models[last].parts = append(models[last].parts, file)
			continue
		}
		m := ggufModel{stem: match[1], label: path.Base(match[1]), parts: []string{file}}
		if label := labelPattern.FindStringSubmatch(m.label); label != nil {
			m.label = strings.ToUpper(label[1])
		}
		// A repository may have one model both whole and split. The whole file sorts last, and is enough.
		if last := len(models) - 1; last >= 0 && models[last].stem == m.stem {
			models = models[:last]
		}
		models = append(models, m)
	}
	return models
}

// labels returns the shortest word that chooses each model.
func labels(models []ggufModel) (words []string) {
	uses := map[string]int{}
	for _, m := range models {
		uses[m.label]++
	}
	for _, m := range models {
		if uses[m.label] > 1 {
			m.label = path.Base(m.stem)
		}
		words = append(words, m.label)
	}
	return words
}

// list returns the names of the model's files, or of those in the cache if the hub cannot be asked. It settles the commit.
func (f *fetch) list(ctx context.Context) (files []string, err error) {
	if f.unreachable == nil {
		files, err = f.listOnHub(ctx)
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		if !errors.As(err, new(unreachableError)) {
			return files, err
		}
		if err := f.useCacheOnly(err); err != nil {
			return nil, err
		}
	}
	_ = fs.WalkDir(os.DirFS(f.cache.snapshot(f.commit, ".")), ".", func(name string, _ fs.DirEntry, _ error) error {
		if exists(f.cache.snapshot(f.commit, name)) {
			files = append(files, name)
		}
		return nil // what cannot be read is not in the cache
	})
	return files, nil
}

func (f *fetch) listOnHub(ctx context.Context) (files []string, err error) {
	ctx, cancel := f.withAnswerTimeout(ctx)
	defer cancel()
	address := fmt.Sprintf("api/models/%s/revision/%s", f.repo, url.PathEscape(cmp.Or(f.commit, f.revision)))
	response, err := f.request(ctx, http.MethodGet, address, "the list of files", http.Header{})
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var listing struct {
		Commit string `json:"sha"`
		Files  []struct {
			Name string `json:"rfilename"`
		} `json:"siblings"`
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxListingBytes)).Decode(&listing); err != nil || !commitPattern.MatchString(listing.Commit) {
		return nil, unreachableError{errors.New("its answer is no list of files, so it may be a proxy's")}
	}
	f.commit = cmp.Or(f.commit, listing.Commit)
	for _, file := range listing.Files {
		files = append(files, file.Name)
	}
	return files, nil
}
