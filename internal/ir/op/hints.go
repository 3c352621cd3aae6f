package op

import (
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/ir/graph"
)

// Hints are the only attributes that an operator may accept without reading them. Any other attribute
// that is not implemented must be left out of Def.Attrs, or have its values checked, so that it is refused by name.
var Hints = []string{"chunk_size", "multi_class", "nodes_hitrates"}

// refuseUnimplemented rejects the values that ebb lacks, of attributes whose other values change nothing.
func refuseUnimplemented(n *graph.Node) {
	if n.Attrs.Int("is_test", 1) == 0 {
		rejectf("is_test=0, the training mode of opsets before 7, is not supported")
	}
	if kind := n.Attrs.Int("mask_index_type", 1); kind != 0 && kind != 1 {
		rejectf("its mask_index_type %d is not supported", kind)
	}
	// These are the languages for which Unicode has special rules of letter case.
	locale := n.Attrs.Text("locale", "")
	if language, _, _ := strings.Cut(strings.ReplaceAll(locale, "-", "_"), "_"); slices.Contains([]string{"az", "lt", "tr"}, language) {
		rejectf("its locale %q is not supported", locale)
	}
}
