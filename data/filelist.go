package data

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// A fileList names the files in a folder and its subfolders, in sorted order. It packs the names
// together, since there may be millions of them.
type fileList struct {
	dir    string
	names  []byte // each is a path with slashes inside dir, followed by a zero
	starts []int  // where each name begins, in sorted order
}

// listFiles lists a folder twice, so that the names are allocated once and at their exact size.
// It passes over the folder at except, and calls unreadable for each subfolder that may not be read.
func listFiles(ctx context.Context, dir, except string, unreadable func(name string, err error)) (*fileList, error) {
	w := walker{root: dir, unreadable: func(string, error) {}}
	if info, err := os.Stat(except); err == nil {
		w.avoided = append(w.avoided, info)
	}
	count, size := 0, 0
	w.use = func(name string) { count, size = count+1, size+len(name)+1 }
	if err := w.walk(ctx, ""); err != nil {
		return nil, err
	}
	l := &fileList{dir: dir, names: make([]byte, 0, size), starts: make([]int, 0, count)}
	w.unreadable, w.use = unreadable, func(name string) {
		l.starts = append(l.starts, len(l.names))
		l.names = append(append(l.names, name...), 0)
	}
	err := w.walk(ctx, "")
	slices.SortFunc(l.starts, func(a, b int) int { return compareNames(l.nameAt(a), l.nameAt(b)) })
	return l, err
}

// compareNames orders paths by their first element, and then by the rest.
func compareNames(a, b []byte) int {
	aFirst, aRest, _ := bytes.Cut(a, []byte("/"))
	bFirst, bRest, _ := bytes.Cut(b, []byte("/"))
	if order := bytes.Compare(aFirst, bFirst); order != 0 {
		return order
	}
	return bytes.Compare(aRest, bRest)
}

func (l *fileList) nameAt(start int) []byte {
	return l.names[start : start+bytes.IndexByte(l.names[start:], 0)]
}

func (l *fileList) name(index int) string { return string(l.nameAt(l.starts[index])) }

func (l *fileList) path(index int) string {
	return filepath.Join(l.dir, filepath.FromSlash(l.name(index)))
}

// filter removes the files for which keep returns false. It stops at an error.
func (l *fileList) filter(keep func(index int) (bool, error)) error {
	kept := 0
	for i, start := range l.starts {
		ok, err := keep(i)
		if err != nil {
			return err
		}
		if ok {
			l.starts[kept] = start
			kept++
		}
	}
	l.starts = l.starts[:kept]
	return nil
}

// heapBytes returns the memory that the list takes. By default Go's collector lets garbage grow as large as what is live, which doubles it.
func (l *fileList) heapBytes() int64 { return 2 * int64(cap(l.names)+8*cap(l.starts)) }

// A walker visits the files below a folder. It follows links, unless they lead back up.
type walker struct {
	root       string
	avoided    []fs.FileInfo // the folders that are being walked, and any to pass over
	use        func(name string)
	unreadable func(name string, err error)
}

// isClutter reports whether a file or folder is hidden, or was put there by a file manager.
func isClutter(name string) bool {
	return strings.HasPrefix(name, ".") || name == "__MACOSX" || name == "@eaDir" || strings.EqualFold(name, "Thumbs.db") || strings.EqualFold(name, "desktop.ini")
}

func (w *walker) walk(ctx context.Context, folder string) error {
	dir, err := os.Open(filepath.Join(w.root, folder))
	if errors.Is(err, os.ErrPermission) && folder != "" { // as lost+found gives
		w.unreadable(folder, err)
		return nil
	} else if err != nil {
		return err
	}
	defer dir.Close()
	self, err := dir.Stat()
	if err != nil || folder != "" && slices.ContainsFunc(w.avoided, func(other fs.FileInfo) bool { return os.SameFile(self, other) }) {
		return err
	}
	w.avoided = append(w.avoided, self)
	defer func() { w.avoided = w.avoided[:len(w.avoided)-1] }()
	for ctx.Err() == nil {
		entries, err := dir.ReadDir(1024)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, e := range entries {
			if err := w.visit(ctx, path.Join(folder, e.Name()), e); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

func (w *walker) visit(ctx context.Context, name string, e fs.DirEntry) error {
	kind := e.Type()
	if kind&fs.ModeSymlink != 0 {
		kind = 0 // a broken link is reported when it is opened
		if info, err := os.Stat(filepath.Join(w.root, name)); err == nil {
			kind = info.Mode().Type()
		}
	}
	switch {
	case isClutter(e.Name()):
	case kind.IsDir():
		return w.walk(ctx, name)
	case kind.IsRegular():
		w.use(name)
	}
	return nil
}
