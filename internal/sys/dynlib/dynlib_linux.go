//go:build amd64 || arm64

package dynlib

import (
	"runtime"

	"github.com/ebitengine/purego"
)

// Open loads a library. It and Bind stay on one thread, since the system keeps the cause of an error for the thread that met it.
func (l Loader) Open(file string) (Library, error) {
	mode := purego.RTLD_NOW | purego.RTLD_LOCAL
	if l.Plugins {
		mode = purego.RTLD_LAZY | purego.RTLD_GLOBAL
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	handle, err := purego.Dlopen(file, mode)
	return Library(handle), err
}

// Bind sets a pointer to a Go function, so that it calls the library's function of that name.
func (l Library) Bind(function any, name string) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	symbol, err := purego.Dlsym(uintptr(l), name)
	if err != nil {
		return err
	}
	purego.RegisterFunc(function, symbol)
	return nil
}

// Close unloads the library.
func (l Library) Close() error { return purego.Dlclose(uintptr(l)) }
