package weight

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/ebb/ebb/internal/ir/tensor"
)

const contents = "header: the elements"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// openContents writes contents to a new file, and opens it.
func openContents(t *testing.T) *os.File {
	t.Helper()
	path := filepath.Join(t.TempDir(), "weights")
	must(t, os.WriteFile(path, []byte(contents), 0o600))
	f, err := os.Open(path)
	must(t, err)
	return f
}

// weightIn returns the File for f, and the weight that follows the header in it.
func weightIn(t *testing.T, f fs.File) (*File, *Weight) {
	t.Helper()
	file, err := NewFile("weights", f)
	must(t, err)
	t.Cleanup(func() { must(t, file.Close()) })
	return file, New("w", tensor.Uint8, tensor.Shape{12}, file.At(8))
}

func storedElements() *tensor.Dense { return tensor.Vector([]byte(contents[8:])...) }

// These hide methods of a file, as some implementations of fs.FS lack them.
type (
	seekOnly struct {
		fs.File
		io.Seeker
	}
	readOnly struct{ fs.File }
)

func TestAWeightIsReadFromItsOffset(t *testing.T) {
	seekable := openContents(t)
	for _, f := range []fs.File{openContents(t), seekOnly{seekable, seekable}} {
		file, w := weightIn(t, f)
		checkReads(t, w, storedElements())
		must(t, file.Verify())
	}
}

func TestAFileWithoutRandomAccessIsRefusedAndClosed(t *testing.T) {
	folder, err := os.Open(t.TempDir())
	must(t, err)
	for want, f := range map[string]fs.File{"is a folder": folder, "save it to a file": readOnly{openContents(t)}} {
		if _, err := NewFile("weights", f); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
		if err := f.Close(); !errors.Is(err, fs.ErrClosed) {
			t.Errorf("%s: the file was left open", want)
		}
	}
}

func TestARewrittenFileIsDetected(t *testing.T) {
	for name, c := range map[string]struct {
		contents string
		later    time.Duration
	}{
		"by its time alone": {strings.ToUpper(contents), time.Hour},
		"by its size alone": {contents + "!", 0},
	} {
		f := openContents(t)
		file, _ := weightIn(t, f)
		must(t, os.WriteFile(f.Name(), []byte(c.contents), 0o600))
		must(t, os.Chtimes(f.Name(), time.Time{}, file.modified.Add(c.later)))
		if err := file.Verify(); !errors.Is(err, ErrChanged) {
			t.Errorf("%s: got %v, want ErrChanged", name, err)
		}
	}
}

func TestACopyThatKeepsTheSizeAndTimeIsDetectedByItsContents(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the change time is read only on Linux")
	}
	for copied, want := range map[string]error{contents: nil, strings.ToUpper(contents): ErrChanged} {
		f := openContents(t)
		file, _ := weightIn(t, f)
		if file.changed.Add(-1) < 0 { // the kernel's clock may not tick before the next write
			t.Fatal("the file has no change time")
		}
		must(t, os.WriteFile(f.Name(), []byte(copied), 0o600))
		must(t, os.Chtimes(f.Name(), time.Time{}, file.modified))
		for range 2 {
			if err := file.Verify(); !errors.Is(err, want) {
				t.Errorf("after a copy of %q: got %v, want %v", copied, err, want)
			}
		}
	}
}

func TestReadingATruncatedFileFails(t *testing.T) {
	f := openContents(t)
	_, w := weightIn(t, f)
	must(t, os.Truncate(f.Name(), int64(len(contents)-1)))
	if _, err := w.Dense(); !errors.Is(err, ErrChanged) {
		t.Errorf("got %v, want ErrChanged", err)
	}
}

func TestReplacingAFileLeavesItsWeightsAlone(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not let an open file be replaced")
	}
	f := openContents(t)
	file, w := weightIn(t, f)
	must(t, os.WriteFile(f.Name()+".new", []byte("another model"), 0o600))
	must(t, os.Rename(f.Name()+".new", f.Name()))
	must(t, file.Verify())
	checkReads(t, w, storedElements())
}
