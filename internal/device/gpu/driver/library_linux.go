//go:build amd64 || arm64

package driver

import "github.com/ebitengine/purego"

func open(file string) (uintptr, error) {
	return purego.Dlopen(file, purego.RTLD_NOW|purego.RTLD_LOCAL)
}

func bind(function any, library uintptr, name string) error {
	symbol, err := purego.Dlsym(library, name)
	if err == nil {
		purego.RegisterFunc(function, symbol)
	}
	return err
}
