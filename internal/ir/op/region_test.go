package op

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

// untiled lists the operators that reach the planner with no region rule, under the reason why. An operator
// without a rule is always computed whole, and so sets a floor under the budget of every model that uses it.
// For a new operator, write a rule and add a case to TestEachRegionRuleKeepsTheBits, or else add it here.
var untiled = map[string]string{
	"its result is a few numbers that depend on all of its input":                  "Count Extremes Finite",
	"the place of each result depends on all the elements before it":               "Distinct Locate Suppress",
	"it works on strings and sequences, which have no positions to split":          "Produce ResultShapes",
	"each random number depends on the element's index in the whole tensor":        "Drop Random",
	"it sums over the batch, in an order that tiles would change":                  "ConvGrad NormGrad ScatterRows SumOfProducts",
	"its results differ in shape, and a region has one tile for all of them":       "AttentionGrad GRU LSTM RecurrentGrad RNN Scores",
	"it turns the features of a row, which exist whole anyway, into a few numbers": "SupportVectors Trees",
	"it only runs in training, where recomputation frees the values it reads":      "PackedMeanGrad PoolGrad",
	"a user's kernel does not say which inputs a part of its result needs":         "Custom",
	"it works on one part of the vocabulary, which its builder keeps small":        "PartialSoftmax",
	"every rank must send the same messages, whatever its budget": "AllGatherStart AllGatherWait AllReduceNorm ReduceScatterStart ReduceScatterWait " +
		"SparseReduceStart SparseReduceWait VoteStart VoteWait",
	"it changes a parameter in place":                                         "Update",
	"it writes the keys of all its rows to a cache before any row reads them": "PagedAttention",
	"the fusion pass merges it into a product or decomposes it":               "Dequantize",
}

func TestEveryOperatorHasARegionRuleOrAReason(t *testing.T) {
	excused := map[string]bool{}
	for _, names := range untiled {
		for name := range strings.FieldsSeq(names) {
			excused[name] = true
			if def := table[name]; def == nil || def.Region != nil {
				t.Errorf("%s is listed as untiled, but has a region rule or is no operator", name)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(table)) {
		def := table[name]
		// Any other operator is replaced before planning, and is tiled through the ones that replace it.
		reachesPlanner := def.Infer != nil && def.Lower == nil || def.Internal && def.Expand == nil && def.Lower == nil
		if reachesPlanner && def.Region == nil && !excused[name] {
			t.Errorf("%s has no region rule: write one, or give the reason in untiled", name)
		}
	}
}
