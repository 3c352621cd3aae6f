package rewrite

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
)

// A pooling is the result of a MaxPool, and the window that it has on the original image.
type pooling struct {
	result *graph.Value
	spans  []op.Span
}

// maxChainedPools bounds the search for a smaller pooling, so that the pass takes linear time.
const maxChainedPools = 8

// chainMaxPools computes a MaxPool from an earlier one of the same image with a smaller window, since the
// maximum of maxima is the maximum over all their windows. A spatial pyramid of 5, 9 and 13 thus becomes three
// poolings of 5, and only the first reads the image.
func chainMaxPools(f *fuser, n *graph.Node) {
	if n.Op != "MaxPool" || op.Then(n) != nil {
		return
	}
	image, spans := n.Inputs[0], op.Spans(n)
	if slices.ContainsFunc(spans, func(s op.Span) bool { return !coversOwnPixel(s) }) {
		return
	}
	seen := f.pools[image]
	for _, smaller := range slices.Backward(seen) {
		if attrs, ok := remainingWindow(spans, smaller.spans); ok {
			replaceOp(n, "MaxPool", attrs, smaller.result)
			break
		}
	}
	f.pools[image] = append(seen[max(len(seen)+1-maxChainedPools, 0):], pooling{n.Outputs[0], spans})
}

// coversOwnPixel reports whether each input pixel has one window, which has no gaps and includes that pixel.
func coversOwnPixel(s op.Span) bool {
	return s.Stride == 1 && s.Dilation == 1 && s.Out == s.In && s.Before >= 0 && s.After >= 0 && s.Before+s.After == s.Kernel-1
}

// remainingWindow returns the attributes of the MaxPool that widens the window inner to outer, if outer contains it.
func remainingWindow(outer, inner []op.Span) (attrs graph.Attrs, ok bool) {
	kernel, pads := make([]int, len(outer)), make([]int, 2*len(outer))
	for i, s := range outer {
		before, after := s.Before-inner[i].Before, s.After-inner[i].After
		kernel[i], pads[i], pads[len(outer)+i] = before+after+1, before, after
	}
	return graph.Of("kernel_shape", kernel, "pads", pads), slices.Min(pads) >= 0
}
