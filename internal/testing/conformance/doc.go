// Package conformance compares ebb's operators with ONNX's test suite and with ONNX Runtime, in its tests.
package conformance

// Unseeded lists the tests of ONNX's suite that draw random numbers without a seed. Their results differ in
// each run and match the expected ones now and then, so neither a pass nor a failure means anything.
var Unseeded = []string{"test_bernoulli", "test_bernoulli_double", "test_bernoulli_double_expanded", "test_bernoulli_expanded"}
