package driver

import (
	"cmp"
	"fmt"
	"path/filepath"
	"reflect"
	"strings"
	"unsafe"

	"github.com/ebb/ebb/internal/sys/dynlib"
)

var loader = dynlib.Loader{Feature: "CUDA"}

// Load binds a *CUDA, *NVRTC or *BLAS to its library, which is looked for in some folders and
// then where the system does. A library is never unloaded.
func Load(functions any, folders []string) error {
	what, files := "the NVIDIA driver", []string{"libcuda.so.1"}
	switch functions.(type) {
	case *NVRTC:
		what, files = "NVRTC", []string{"libnvrtc.so.12", "libnvrtc.so.13"}
	case *BLAS:
		what, files = "cuBLAS", []string{"libcublas.so.12", "libcublas.so.13"}
	}
	return load(functions, what, files, folders)
}

func load(functions any, what string, files, folders []string) error {
	var first error
	for _, folder := range append(folders[:len(folders):len(folders)], "") {
		for _, file := range files {
			library, err := loader.Open(filepath.Join(folder, file))
			if err == nil {
				loadBuiltins(folder, file)
				return bindAll(reflect.ValueOf(functions).Elem(), library, file)
			}
			if first == nil || strings.Contains(first.Error(), "No such file") && !strings.Contains(err.Error(), "No such file") {
				first = err
			}
		}
	}
	return fmt.Errorf("cannot load %s (%s): install it, or name its folder in EBB_CUDA_PATH: %w", what, strings.Join(files, " or "), first)
}

func bindAll(functions reflect.Value, library dynlib.Library, file string) error {
	for field, value := range functions.Fields() {
		if err := library.Bind(value.Addr().Interface(), field.Tag.Get("c")); err != nil {
			return fmt.Errorf("%s is too old: %w", file, err)
		}
	}
	return nil
}

// Text returns a string as C wants it.
func Text(s string) *byte { return &append([]byte(s), 0)[0] }

// Bytes returns memory that Go does not manage as a slice.
func Bytes(at Pointer, size int) []byte {
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&at)), size)
}

// AddressOf returns where a slice starts.
func AddressOf(data []byte) Address { return Address(uintptr(unsafe.Pointer(unsafe.SliceData(data)))) }

// Check returns the error of a status, if it is one.
func (c *CUDA) Check(doing string, s Status) error {
	if s == 0 {
		return nil
	}
	var name *byte
	text := ""
	for c.ErrorName(s, &name); name != nil && *name != 0; name = (*byte)(unsafe.Add(unsafe.Pointer(name), 1)) {
		text += string(*name)
	}
	return fmt.Errorf("the GPU failed to %s: %s", doing, cmp.Or(text, fmt.Sprint("status ", s)))
}
