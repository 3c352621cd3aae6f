package card

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/ebb/ebb/internal/sys/atomicfile"
)

// machineCode compiles a kernel, or finds it in the cache folder. A file there starts with the hash of the rest,
// because the driver is not told the length of the code and would read past the end of a damaged one.
func (c *Card) machineCode(source string) ([]byte, error) {
	if c.config.CacheFolder == "" {
		return c.nvrtc.Build(source, c.capability)
	}
	file := filepath.Join(c.config.CacheFolder, fmt.Sprintf("%x", sha256.Sum256([]byte(c.nvrtc.Identity(c.capability)+source))))
	if stored, err := os.ReadFile(file); err == nil && len(stored) > sha256.Size {
		if sum := sha256.Sum256(stored[sha256.Size:]); bytes.Equal(sum[:], stored[:sha256.Size]) {
			return stored[sha256.Size:], nil
		}
	}
	code, err := c.nvrtc.Build(source, c.capability)
	if err != nil {
		return nil, err
	}
	// A folder that cannot be written, as in many containers, costs only time.
	_ = os.MkdirAll(c.config.CacheFolder, 0o700)
	_ = atomicfile.Write(file, func(w io.Writer) error {
		sum := sha256.Sum256(code)
		_, err := w.Write(append(sum[:], code...))
		return err
	})
	return code, nil
}
