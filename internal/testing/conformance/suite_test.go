package conformance

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/conform"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

// suiteSize is the number of tests in ONNX 1.21 that come with a model.
const suiteSize = 1818

// A failureGroup is a list of ONNX's tests that ebb fails for the same reason.
type failureGroup struct {
	reason string
	// refused means that the model must fail to load, so it cannot give a wrong result.
	// Otherwise it must load, and ebb's result differs from ONNX's reference on purpose.
	refused bool
	names   string // separated by white space
}

// expectedFailures lists every test that ebb does not pass. docs/operators.md tells users the same.
var expectedFailures = []failureGroup{
	{reason: "ebb lacks the domain ai.onnx.preview.training", refused: true, names: `
		test_adagrad
		test_adagrad_multiple
		test_adam
		test_adam_multiple
		test_gradient_of_add
		test_gradient_of_add_and_mul
		test_momentum
		test_momentum_multiple
		test_nesterov_momentum`},
	{reason: "ebb lacks ImageDecoder", refused: true, names: `
		test_image_decoder_decode_bmp_rgb
		test_image_decoder_decode_jpeg2k_rgb
		test_image_decoder_decode_jpeg_bgr
		test_image_decoder_decode_jpeg_grayscale
		test_image_decoder_decode_jpeg_rgb
		test_image_decoder_decode_png_rgb
		test_image_decoder_decode_pnm_rgb
		test_image_decoder_decode_tiff_rgb
		test_image_decoder_decode_webp_rgb`},
	{reason: "the test expects the numbers of NumPy's random generator, and gives no seed", names: strings.Join(Unseeded, " ")},
	{reason: "the test expects the numbers of NumPy's random generator", names: `
		test_bernoulli_seed
		test_bernoulli_seed_expanded
		test_training_dropout
		test_training_dropout_default
		test_training_dropout_default_mask
		test_training_dropout_mask`},
	{reason: "the test expects float32 rounding errors, and ebb computes a DFT in float64", names: `
		test_dft_inverse
		test_dft_inverse_opset19`},
	{reason: "the reference wraps int8 around, and ebb saturates as the operator's definition says", names: `
		test_qlinearmatmul_2D_int8_float16
		test_qlinearmatmul_2D_int8_float32
		test_qlinearmatmul_3D_int8_float16
		test_qlinearmatmul_3D_int8_float32`},
	{reason: "ebb aligns the corners of the result, as PyTorch does, and the reference does not", names: `
		test_resize_downsample_scales_cubic_align_corners
		test_resize_downsample_scales_linear_align_corners`},
}

// TestONNXSuite runs ONNX's backend tests. Exactly those in expectedFailures must fail,
// so a test that starts to pass has to be taken off that list.
func TestONNXSuite(t *testing.T) {
	root := os.Getenv("EBB_ONNX_TESTS")
	if root == "" {
		t.Skip("set EBB_ONNX_TESTS to the folder onnx/backend/test/data of ONNX 1.21's Python package")
	}
	cases, err := conform.Find(root)
	ebbtest.Check(t, err)
	if len(cases) != suiteSize {
		t.Errorf("%s has %d tests, want the %d of ONNX 1.21", root, len(cases), suiteSize)
	}
	notSeen := map[string]failureGroup{}
	for _, group := range expectedFailures {
		for name := range strings.FieldsSeq(group.names) {
			notSeen[name] = group
		}
	}
	rt, err := ebb.New(ebb.WithBudget(ebb.GiB))
	ebbtest.Check(t, err)
	for _, dir := range cases {
		name := filepath.Base(dir)
		group, listed := notSeen[name]
		delete(notSeen, name)
		switch err := conform.Run(t.Context(), rt, ebb.FromStrings, dir, conform.Tolerance{}); {
		case !listed && err != nil:
			t.Errorf("%s: %v", name, err)
		case listed && err == nil && !slices.Contains(Unseeded, name):
			t.Errorf("%s passes, but is listed as failing because %s", name, group.reason)
		case listed && isRefused(t, rt, dir) != group.refused:
			t.Errorf("%s is listed as failing because %s, but fails in another way: %v", name, group.reason, err)
		}
	}
	for name := range notSeen {
		t.Errorf("%s is listed as failing, but is not in the suite", name)
	}
	ebbtest.Check(t, rt.Close())
}

// isRefused reports whether a test's model fails to load.
func isRefused(t *testing.T, rt *ebb.Runtime, dir string) bool {
	model, err := rt.Load(t.Context(), filepath.Join(dir, "model.onnx"))
	if err != nil {
		return true
	}
	ebbtest.Check(t, model.Close())
	return false
}
