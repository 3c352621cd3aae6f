package plan

import (
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/sys/checking"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func TestAnInvalidGraphNamesItsPass(t *testing.T) {
	if !checking.On {
		t.Skip("graphs are verified only with the ebbcheck tag")
	}
	g, err := graphtest.Parse("input x float32[4]\nreturn Sin(Cos(x))")
	if err != nil {
		t.Fatal(err)
	}
	if err := verifyAfter("reordering", g); err != nil {
		t.Fatal(err)
	}
	slices.Reverse(g.Nodes)
	if err := verifyAfter("reordering", g); err == nil || !strings.HasPrefix(err.Error(), "reordering ") {
		t.Errorf("got %v for a graph that reads a value before it is assigned", err)
	}
}
