package hub

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/ebb/ebb/internal/sys/atomicfile"
)

// lockRetry is how often a process tries for a file that another one is downloading.
const lockRetry = 100 * time.Millisecond

// A cache is one repository's folder, laid out as huggingface_hub does:
//
//	blobs/ETAG                the bytes of a file, by their hash
//	snapshots/COMMIT/FILE     a link to its blob
//	.no_exist/COMMIT/FILE     an empty file, if that commit has no such file
//	refs/REVISION             the commit that a branch or tag was at
type cache struct{ dir, locks string }

func cacheFor(root, repo string) cache {
	folder := "models--" + strings.ReplaceAll(repo, "/", "--")
	return cache{filepath.Join(root, folder), filepath.Join(root, ".locks", folder)}
}

func (c cache) blob(etag string) string { return filepath.Join(c.dir, "blobs", etag) }

func (c cache) snapshot(commit, file string) string {
	return filepath.Join(c.dir, "snapshots", commit, filepath.FromSlash(file))
}

func (c cache) absence(commit, file string) string {
	return filepath.Join(c.dir, ".no_exist", commit, filepath.FromSlash(file))
}

func (c cache) ref(revision string) string {
	return filepath.Join(c.dir, "refs", filepath.FromSlash(revision))
}

func exists(file string) bool {
	info, err := os.Stat(file)
	return err == nil && !info.IsDir()
}

// commitOf returns the commit that a revision was at when it was last fetched, or "".
func (c cache) commitOf(revision string) string {
	text, _ := os.ReadFile(c.ref(revision)) // a revision that was never fetched has none
	if commit := strings.TrimSpace(string(text)); commitPattern.MatchString(commit) {
		return commit
	}
	return ""
}

func write(file, text string) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o777); err != nil {
		return err
	}
	return atomicfile.Write(file, func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	})
}

// lock waits until no other process is fetching a blob. Python's client takes the same lock.
func (c cache) lock(ctx context.Context, etag string) (*flock.Flock, error) {
	if err := errors.Join(os.MkdirAll(c.locks, 0o777), os.MkdirAll(filepath.Join(c.dir, "blobs"), 0o777)); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(c.locks, etag+".lock"), flock.SetPermissions(0o666))
	_, err := lock.TryLockContext(ctx, lockRetry)
	return lock, err
}

// link puts a blob into a snapshot. Where symbolic links need a privilege, as on Windows, it makes a hard link.
func (c cache) link(commit, file, etag string) error {
	at := c.snapshot(commit, file)
	relative, err := filepath.Rel(filepath.Dir(at), c.blob(etag))
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(at), 0o777)); err != nil || exists(at) {
		return err
	}
	if err := os.Remove(at); err != nil && !errors.Is(err, fs.ErrNotExist) { // a link whose blob was deleted
		return err
	}
	if os.Symlink(relative, at) == nil {
		return nil
	}
	return os.Link(c.blob(etag), at)
}
