package data

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strings"
)

// A fileList names the pictures in each class's folder, in sorted order. It packs the names
// together, since there may be millions of them.
type fileList struct {
	folders []folder
	count   int
}

type folder struct {
	name   string
	first  int    // the index in the list of its first file
	names  []byte // each is followed by a zero
	starts []int  // where each name begins, in sorted order
}

func listPictures(dir string) (list fileList, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return list, err
	}
	for _, e := range entries {
		path := filepath.Join(dir, e.Name())
		if info, err := os.Stat(path); err != nil || !info.IsDir() || strings.HasPrefix(e.Name(), ".") {
			continue
		}
		f := folder{name: e.Name(), first: list.count}
		if err := f.read(path); err != nil && !errors.Is(err, os.ErrPermission) { // as lost+found gives
			return list, err
		}
		if len(f.starts) > 0 {
			list.folders, list.count = append(list.folders, f), list.count+len(f.starts)
		}
	}
	if list.count == 0 {
		return list, fmt.Errorf("%s has no folder of pictures: it needs one for each class", dir)
	}
	return list, nil
}

// read lists a folder twice, so that the names are allocated once and at their exact size.
func (f *folder) read(path string) error {
	count, size := 0, 0
	if err := eachPictureName(path, func(name string) { count, size = count+1, size+len(name)+1 }); err != nil {
		return err
	}
	f.names, f.starts = make([]byte, 0, size), make([]int, 0, count)
	err := eachPictureName(path, func(name string) {
		f.starts = append(f.starts, len(f.names))
		f.names = append(append(f.names, name...), 0)
	})
	slices.SortFunc(f.starts, func(a, b int) int { return bytes.Compare(f.nameAt(a), f.nameAt(b)) })
	return err
}

func (f *folder) nameAt(start int) []byte {
	return f.names[start : start+bytes.IndexByte(f.names[start:], 0)]
}

func eachPictureName(path string, use func(name string)) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	for {
		names, err := dir.Readdirnames(1024)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, name := range names {
			if !strings.HasPrefix(name, ".") && slices.Contains([]string{".png", ".jpg", ".jpeg", ".webp"}, strings.ToLower(filepath.Ext(name))) {
				use(name)
			}
		}
	}
}

// at returns the index of a file's folder, and the file's name.
func (l fileList) at(index int) (class int, name string) {
	class = sort.Search(len(l.folders), func(i int) bool { return l.folders[i].first > index }) - 1
	f := &l.folders[class]
	return class, string(f.nameAt(f.starts[index-f.first]))
}

// bytes returns the memory that the list takes.
func (l fileList) bytes() (total int64) {
	const folderBytes = 128 // the struct, and its entry among the classes
	for _, f := range l.folders {
		total += int64(folderBytes + len(f.name) + cap(f.names) + 8*cap(f.starts))
	}
	return total
}
