package training

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// maxDigestBytes is how much of a data set is read to compare copies of it. Beyond that, only names and sizes count.
const maxDigestBytes = 1 << 30

// Digest tells one file or folder from another, wherever it lies. It leaves out hidden files, and does not read a pipe.
// If the path cannot be read, it says so, and leaves the error to whoever opens it.
func Digest(ctx context.Context, path string) string {
	checksum, total := crc32.New(crc32.MakeTable(crc32.Castagnoli)), int64(0)
	buffer := make([]byte, 64<<10)
	root, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "no file"
	}
	err = filepath.WalkDir(root, func(file string, entry fs.DirEntry, err error) error {
		if err != nil || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
		if file != root && strings.HasPrefix(entry.Name(), ".") {
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		info, err := os.Stat(file)
		if err != nil || !info.Mode().IsRegular() {
			return nil
		}
		fmt.Fprintln(checksum, strings.TrimPrefix(file, root), info.Size())
		wanted := maxDigestBytes - total
		total += info.Size()
		if wanted <= 0 {
			return nil
		}
		f, err := os.Open(file)
		if err != nil {
			return err
		}
		defer f.Close()
		_, err = io.CopyBuffer(checksum, io.LimitReader(f, wanted), buffer)
		return err
	})
	if err != nil {
		return "no readable file"
	}
	return fmt.Sprintf("%d bytes with the checksum %08x", total, checksum.Sum32())
}
