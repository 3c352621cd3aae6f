// Package conformance has only tests. They compare ebb's operators with ONNX's test suite and with ONNX Runtime.
package conformance
