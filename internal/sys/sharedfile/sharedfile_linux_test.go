package sharedfile

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAFullFileSystemIsAnErrorAndNotASignal(t *testing.T) {
	dir := t.TempDir()
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "size=1m"); err != nil {
		t.Skipf("needs the right to mount a small tmpfs: %v", err)
	}
	t.Cleanup(func() { _ = unix.Unmount(dir, 0) }) // or else removing the folder fails the test
	const size = 4 << 20
	for name, before := range map[string]int64{"empty": 0, "sparse": size} {
		file := filepath.Join(dir, name)
		if err := errors.Join(os.WriteFile(file, nil, 0o600), os.Truncate(file, before)); err != nil {
			t.Fatal(err)
		}
		if _, _, err := Map(file, size); !errors.Is(err, unix.ENOSPC) {
			t.Errorf("%s: got error %v", name, err)
		}
		if info, err := os.Stat(file); err != nil || info.Size() != before {
			t.Errorf("%s: the file has changed, with error %v", name, err)
		}
	}
	data, unmap, err := Map(filepath.Join(dir, "fits"), 1<<19)
	if err != nil {
		t.Fatalf("the failures kept space: %v", err)
	}
	defer unmap()
	clear(data)
}
