// Package rewrite turns a graph into a faster graph that computes the same results.
//
// A graph goes through three steps:
//
//   - Prepare runs once, when a model is loaded, and does what needs no input shapes. It is the
//     only step that derives new weights, so all of a model's plans share them.
//   - Specialise copies the graph for one set of input shapes, and infers the shape of each value.
//   - Fuse merges operators of that copy, so that fewer kernels pass over memory.
//
// For training, SpecialiseForTraining and Lower take the place of Specialise and Fuse, and gradients are added between them.
//
// To add a pass, write its function, put it in one of the lists in passes.go, and add cases to
// testdata where it applies and where it must not. With the build tag ebbcheck, the graph is
// verified after every pass.
package rewrite

import (
	"fmt"
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/sys/checking"
)

// A loadPass rewrites a whole graph and its subgraphs in place, before any input shape is known.
type loadPass struct {
	name  string
	apply func(d target.Target, g *graph.Graph) error
}

// The passes of Prepare, in order.
var (
	checkPasses = []loadPass{
		{"checkOperators", checkOperators},
		{"upgradeOperators", upgradeOperators},
	}
	foldPasses = []loadPass{
		{"foldConstants", foldConstants},
		{"dropUnreadOutputs", dropUnreadOutputs},
		{"foldIntoFilters", foldIntoFilters},
		{"growSequences", growSequences},
	}
)

// A fusionPass is called for each node that has one float32 result, and for each Rescale,
// Slice, Gather, GatherND and AttentionGrad. It matches a pattern that ends at that node, and may
// change the node to compute the same result another way.
// It never changes earlier nodes: those that still have a reader stay as they are,
// and the rest are swept away.
type fusionPass struct {
	name  string
	apply func(f *fuser, n *graph.Node)
}

// A stage is one traversal of the graph, which applies its passes in order at each node. Readers
// are counted again between stages, so a pass that depends on another's result goes in a later stage.
type stage []fusionPass

var (
	// recognitionStages find operators that an exporter decomposed into simple ones. They come
	// first, because merging would otherwise take the parts into something else.
	recognitionStages = []stage{
		{
			{"scaleIntegers", scaleIntegers},
			{"absorbTranspose", absorbTranspose},
			{"mergeTransposes", mergeTransposes},
			{"absorbPad", absorbPad},
			{"recogniseNorm", recogniseNorm},
			{"recogniseActivation", recogniseActivation},
		},
		{
			{"recogniseAttention", recogniseAttention},
			{"inlineScores", inlineScores},
			{"selectRowsEarly", selectRowsEarly},
			{"gatherBeforeConverting", gatherBeforeConverting},
			{"useBFloat16", useBFloat16},
		},
		mergeFuncsStage,
	}
	mergeFuncsStage = stage{{"mergeFuncs", mergeFuncs}}

	// mergingStages make fused nodes that have no gradient rule, so in training they wait until gradients are added.
	mergingStages = []stage{
		{
			{"fuseStore", fuseStore},
			{"hoistReshape", hoistReshape},
			{"inlineMask", inlineMask},
		},
		{
			{"poolBytes", poolBytes},
			{"useIntegers", useIntegers},
			{"keepNarrow", keepNarrow},
			{"fuseRescale", fuseRescale},
		},
		{
			{"decomposeDequantize", decomposeDequantize},
			{"fuseFormula", fuseFormula},
			{"chainMaxPools", chainMaxPools},
			{"resizeInOutputLayout", resizeInOutputLayout},
		},
	}

	fuseStages = slices.Concat(recognitionStages, mergingStages)

	// The first of lowerStages has no passes: it only decomposes the operators that were kept
	// whole for their gradient rules. mergeFuncs then runs again, for those parts and the backward nodes.
	lowerStages = slices.Concat([]stage{{}, mergeFuncsStage}, mergingStages)
)

// verifying says whether the graph is verified after each pass. It is a variable so that this package's tests can set it.
var verifying = checking.On

// verifyAfter returns an error that names the pass if it has left the graph malformed.
func verifyAfter(pass string, g *graph.Graph) error {
	if !verifying {
		return nil
	}
	return blame(pass, g.Verify())
}

func blame(pass string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("internal error: the rewrite pass %s broke the graph: %w", pass, err)
}
