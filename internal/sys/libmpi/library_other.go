//go:build !linux || !(amd64 || arm64)

package libmpi

import "errors"

var errSystem = errors.New("ebb has MPI only on Linux, for amd64 and arm64")

func open(string) (uintptr, error) { return 0, errSystem }

func unload(uintptr) error { return errSystem }

func bind(any, uintptr, string) error { return errSystem }
