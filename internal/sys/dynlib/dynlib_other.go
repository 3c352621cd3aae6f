//go:build !linux || !(amd64 || arm64)

package dynlib

import (
	"errors"
	"fmt"
)

// Open fails on this system, so there is never a Library to bind or close.
func (l Loader) Open(string) (Library, error) {
	return 0, fmt.Errorf("ebb has %s only on Linux, for amd64 and arm64", l.Feature)
}

// Bind fails on this system.
func (Library) Bind(any, string) error { return errors.ErrUnsupported }

// Close fails on this system.
func (Library) Close() error { return errors.ErrUnsupported }
