package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
)

// A fetch is one call of Fetch.
type fetch struct {
	*Client
	model
	cache cache
	// commit is what the revision stands for, once that is known.
	commit string
	// unreachable is why only the cache is used, or nil.
	unreachable error
	// absent lists the files that the hub has said the model lacks.
	absent []string
}

var errOffline = errors.New("the hub is not used, since HF_HUB_OFFLINE is set")

// start settles what is known without asking the hub.
func (f *fetch) start() error {
	if commitPattern.MatchString(f.revision) {
		f.commit = f.revision
	}
	if f.Offline {
		return f.useCacheOnly(errOffline)
	}
	return nil
}

func (f *fetch) run(ctx context.Context, choose Choice) error {
	if err := f.start(); err != nil {
		return err
	}
	if err := choose(func(file string) (string, error) { return f.get(ctx, file) }); err != nil {
		return err
	}
	if f.commit == "" {
		return errors.New("the hub has none of the files that were asked for")
	}
	f.noteAbsences()
	// The reference moves last, so a fetch that fails midway leaves the older commit usable.
	if f.commit == f.revision || f.commit == f.cache.commitOf(f.revision) {
		return nil
	}
	return write(f.cache.ref(f.revision), f.commit)
}

// noteAbsences spares later fetches a request for each optional file. A cache that cannot be written does without.
func (f *fetch) noteAbsences() {
	for _, file := range f.absent {
		_ = write(f.cache.absence(f.commit, file), "")
	}
}

func (f *fetch) useCacheOnly(why error) error {
	f.unreachable, f.commit = why, cmp.Or(f.commit, f.cache.commitOf(f.revision))
	if f.commit == "" {
		return fmt.Errorf("it is not in the cache at %s, and %w", f.Cache, why)
	}
	return nil
}

// get returns the path of one file, which it downloads if it must.
func (f *fetch) get(ctx context.Context, file string) (string, error) {
	if !isRelative(file) {
		return "", fmt.Errorf("the file name %q leads out of the model's folder", file)
	}
	if path, known, err := f.cached(file); known {
		return path, err
	}
	info, err := f.describe(ctx, file)
	switch {
	case ctx.Err() != nil:
		return "", context.Cause(ctx)
	case errors.Is(err, fs.ErrNotExist):
		f.absent = append(f.absent, file)
		return "", err
	case errors.As(err, new(unreachableError)) && f.commit == "":
		if err := f.useCacheOnly(err); err != nil {
			return "", err
		}
		return f.get(ctx, file)
	case err != nil:
		return "", fmt.Errorf("%s: %w", file, err)
	}
	f.commit = cmp.Or(f.commit, info.commit)
	path := f.cache.snapshot(f.commit, file)
	if exists(path) {
		return path, nil
	}
	if err := f.download(ctx, file, info); err != nil {
		return "", fmt.Errorf("%s: %w", file, err)
	}
	return path, nil
}

// cached answers for a file from the cache alone, if it can or must.
func (f *fetch) cached(file string) (path string, known bool, err error) {
	if f.commit == "" {
		return "", false, nil
	}
	path = f.cache.snapshot(f.commit, file)
	switch {
	case exists(path):
		return path, true, nil
	case exists(f.cache.absence(f.commit, file)):
		return "", true, missingError(file + " is not among the model's files")
	case f.unreachable != nil: // Python's client does not always note what a model lacks
		return "", true, missingError(fmt.Sprintf("%s is not in the cache at %s, and %v", file, f.Cache, f.unreachable))
	}
	return "", false, nil
}

// A missingError says why a file cannot be had, and matches [fs.ErrNotExist].
type missingError string

func (e missingError) Error() string { return string(e) }

func (missingError) Unwrap() error { return fs.ErrNotExist }
