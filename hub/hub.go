// Package hub fetches a model's files from the Hugging Face hub.
//
// It keeps them in the cache layout of Python's huggingface_hub, so the two share downloads, and it
// reads the same environment variables. A model that is in the cache needs no network.
//
//	dir, err := hub.FromEnvironment().Fetch(ctx, "sentence-transformers/all-MiniLM-L6-v2", hub.Files("config.json"))
package hub

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The defaults of a [Client].
const (
	DefaultEndpoint = "https://huggingface.co"
	DefaultTimeout  = 10 * time.Second
)

// Client fetches files into a cache. It is safe for concurrent use, also by several processes.
type Client struct {
	// Cache is the folder that holds the models. It must be set.
	Cache string
	// Endpoint is the hub's URL.
	Endpoint string
	// Token, if set, is sent to the endpoint's host, and to no other.
	Token string
	// Offline means that only the cache is used.
	Offline bool
	// AnswerTimeout is how long the hub may take to describe a file, after which the cache is used
	// if it has the model. StallTimeout is how long a download may receive nothing before it is resumed.
	AnswerTimeout, StallTimeout time.Duration
	// Transport makes the requests. The default is [http.DefaultTransport].
	Transport http.RoundTripper
	// Progress, if set, is told how many of a file's bytes have arrived, until done equals total.
	Progress func(file string, done, total int64)
}

// FromEnvironment returns a client that follows HF_HOME, HF_HUB_CACHE, HF_ENDPOINT, HF_HUB_OFFLINE,
// HF_HUB_ETAG_TIMEOUT, HF_HUB_DOWNLOAD_TIMEOUT and HF_TOKEN, or else the token that `hf auth login` has saved.
func FromEnvironment() *Client {
	home := pathVariable("HF_HOME")
	if base := cmp.Or(pathVariable("XDG_CACHE_HOME"), inUserHome(".cache")); home == "" && base != "" {
		home = filepath.Join(base, "huggingface")
	}
	c := &Client{
		Cache: pathVariable("HF_HUB_CACHE"), Endpoint: os.Getenv("HF_ENDPOINT"), Token: os.Getenv("HF_TOKEN"),
		Offline:       slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(os.Getenv("HF_HUB_OFFLINE"))),
		AnswerTimeout: secondsVariable("HF_HUB_ETAG_TIMEOUT"), StallTimeout: secondsVariable("HF_HUB_DOWNLOAD_TIMEOUT"),
	}
	if home != "" {
		saved, _ := os.ReadFile(cmp.Or(pathVariable("HF_TOKEN_PATH"), filepath.Join(home, "token"))) // most users have none
		c.Cache, c.Token = cmp.Or(c.Cache, filepath.Join(home, "hub")), cmp.Or(c.Token, string(saved))
	}
	c.Token = strings.TrimSpace(c.Token)
	return c
}

func inUserHome(name string) string {
	home, err := os.UserHomeDir()
	if err != nil {
		return ""
	}
	return filepath.Join(home, name)
}

func pathVariable(name string) string {
	if rest, found := strings.CutPrefix(os.Getenv(name), "~/"); found {
		return inUserHome(rest)
	}
	return os.Getenv(name)
}

func secondsVariable(name string) time.Duration {
	seconds, _ := strconv.ParseInt(os.Getenv(name), 10, 64) // anything else means the default
	return time.Duration(min(max(seconds, 0), math.MaxInt32)) * time.Second
}

// Choice says which of a model's files are needed, by calling get for each. Get returns the file's
// local path, so that one file can say which others are needed. For a file that the model does not
// have, its error matches [io/fs.ErrNotExist].
type Choice func(get func(file string) (path string, err error)) error

// Files returns the choice of some files that the model must have.
func Files(names ...string) Choice {
	return func(get func(string) (string, error)) error {
		for _, name := range names {
			if _, err := get(name); err != nil {
				return err
			}
		}
		return nil
	}
}

// Fetch makes sure that the chosen files of a model are in the cache, and returns the folder that
// holds them. The name is "model" or "owner/model", perhaps followed by "@" and a branch, tag or commit.
//
// It asks the hub which commit that is, and then only for the files that the cache lacks. If the
// hub cannot be reached, it uses the commit that was fetched last.
func (c *Client) Fetch(ctx context.Context, name string, choose Choice) (dir string, err error) {
	f, err := c.newFetch(name)
	if err != nil {
		return "", err
	}
	if f.quantization != "" {
		return "", fmt.Errorf("%s names a GGUF file, which cannot be used here", name)
	}
	if err := f.run(ctx, choose); err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	return f.cache.snapshot(f.commit, "."), nil
}

func (c *Client) newFetch(name string) (*fetch, error) {
	m, err := parseName(name)
	if err != nil {
		return nil, err
	}
	if c.Cache == "" {
		return nil, fmt.Errorf("%s: there is no folder for the cache: set HF_HOME", name)
	}
	return &fetch{Client: c, model: m, cache: cacheFor(c.Cache, m.repo)}, nil
}
