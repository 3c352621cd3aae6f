//go:build amd64 || arm64

package driver

import (
	"runtime"

	"github.com/ebitengine/purego"
)

// open and bind stay on one thread, since the loader keeps the cause of an error for the thread that met it.
func open(file string) (uintptr, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return purego.Dlopen(file, purego.RTLD_NOW|purego.RTLD_LOCAL)
}

func bind(function any, library uintptr, name string) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	symbol, err := purego.Dlsym(library, name)
	if err == nil {
		purego.RegisterFunc(function, symbol)
	}
	return err
}
