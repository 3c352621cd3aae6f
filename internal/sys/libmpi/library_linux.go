//go:build amd64 || arm64

package libmpi

import (
	"runtime"

	"github.com/ebitengine/purego"
)

// open makes the library's symbols global, since the plug-ins that MPI loads refer to them.
// It and bind stay on one thread, since the loader keeps the cause of an error for the thread that met it.
func open(file string) (uintptr, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return purego.Dlopen(file, purego.RTLD_LAZY|purego.RTLD_GLOBAL)
}

func unload(library uintptr) error { return purego.Dlclose(library) }

func bind(function any, library uintptr, name string) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	symbol, err := purego.Dlsym(library, name)
	if err != nil {
		return err
	}
	purego.RegisterFunc(function, symbol)
	return nil
}
