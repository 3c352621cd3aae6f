package atomicfile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
)

func TestASweepSparesAFileThatIsBeingWritten(t *testing.T) {
	folder := t.TempDir()
	name := filepath.Join(folder, "file")
	err := Write(name, func(w io.Writer) error {
		_, err := io.WriteString(w, "whole")
		return errors.Join(err, os.WriteFile(filepath.Join(folder, ".ebb-1f"), nil, 0o600), Check(name))
	})
	got, readErr := os.ReadFile(name)
	entries, listErr := os.ReadDir(folder)
	if err := errors.Join(err, readErr, listErr); err != nil || string(got) != "whole" || len(entries) != 1 {
		t.Errorf("the file has %q, and the folder %v (%v)", got, entries, err)
	}
}
