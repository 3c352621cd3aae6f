// Package dynlib loads shared libraries and binds Go functions to their symbols, with no cgo.
package dynlib

// A Library is a shared library that is loaded.
type Library uintptr

// A Loader opens the libraries of one feature.
type Loader struct {
	// Feature names what needs the libraries, for the error on a system that cannot load them.
	Feature string
	// Plugins is for a library that loads plug-ins which refer to it. Its symbols are then global, and resolved on first use.
	Plugins bool
}
