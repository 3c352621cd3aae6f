//go:build amd64 || arm64

package libmpi

import "github.com/ebitengine/purego"

// open makes the library's symbols global, since the plug-ins that MPI loads refer to them.
func open(file string) (uintptr, error) {
	return purego.Dlopen(file, purego.RTLD_LAZY|purego.RTLD_GLOBAL)
}

func unload(library uintptr) error { return purego.Dlclose(library) }

func bind(function any, library uintptr, name string) error {
	symbol, err := purego.Dlsym(library, name)
	if err != nil {
		return err
	}
	purego.RegisterFunc(function, symbol)
	return nil
}
