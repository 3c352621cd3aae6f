package gguf

// ReadHeader lets the fuzz target read from memory.
var ReadHeader = readHeader
