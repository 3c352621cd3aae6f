package plan

import (
	"fmt"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/sys/checking"
)

// verifyAfter checks the graphs that a pass has built, in builds with the ebbcheck tag.
func verifyAfter(pass string, graphs ...*graph.Graph) error {
	if !checking.On {
		return nil
	}
	for _, g := range graphs {
		if err := g.Verify(); err != nil {
			return fmt.Errorf("%s built an invalid graph: %w", pass, err)
		}
	}
	return nil
}
