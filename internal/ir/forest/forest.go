// Package forest turns the decision trees of ai.onnx.ml into tables that a kernel can follow without branching.
//
// A table is a weight like any other. Its source compiles the trees that it is asked for from the lists in the
// model's file, one tree at a time, so the Go heap never holds the forest.
//
// A kernel first converts the features that the trees read into columns of unsigned integers, called keys, that
// are ordered as the numbers are. Every kind of split then becomes one or more steps of the same form: go to
// record Next, or to the one after it if the key in Column is above Key. A missing value has either the lowest
// or the highest key, so a feature may have two columns.
package forest

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"
	"sync"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/ir/weight"
)

// partRecords is the size at which a forest is split, so that a small budget can stream it a part at a time.
const partRecords = 1 << 19

// Bits is an unsigned integer as wide as the floats that a table is for.
type Bits interface{ uint32 | uint64 }

// Record is an entry of a table. There are four kinds:
//
//   - The table starts with a header for each tree. Next is its root. Key is the target that all of its leaves
//     vote for, plus one, or 0 if the leaves have lists of votes.
//   - A step is described in the package's comment.
//   - A leaf is a step that leads to itself, since it reads column 0, which holds zeros. Key is the bits of its
//     vote, or else the index of its list, or 0 for an empty list.
//   - In a list of votes, Key is the bits of a vote, Column is its target, and Next is 0 in the last entry.
type Record[B Bits] struct{ Key, Column, Next B }

// Key32 returns the key of a number that is not NaN.
func Key32(x float32) uint32 {
	if x == 0 {
		return 1 << 31 // for both zeros
	}
	bits := math.Float32bits(x)
	return bits ^ (uint32(int32(bits)>>31) | 1<<31)
}

// Key64 is like Key32.
func Key64(x float64) uint64 {
	if x == 0 {
		return 1 << 63
	}
	bits := math.Float64bits(x)
	return bits ^ (uint64(int64(bits)>>63) | 1<<63)
}

// Forest is a checked set of trees.
type Forest struct {
	Parts []*Part
	// Columns is an int64 vector that describes each column but the first. An element is twice
	// the index of the feature, plus one if a missing value has the highest key.
	Columns *weight.Weight
	// Features is how many features a row must have at least.
	Features int
	// Double means that the file has thresholds or votes in float64.
	Double bool
	// Negative means that some vote is below zero.
	Negative bool
	// OnlyTarget is the target that all votes are for, or -1.
	OnlyTarget int

	source    source
	targets   int
	skipZeros bool
	columnOf  map[int]int
	compilers sync.Pool
}

// Part is a run of consecutive trees.
type Part struct {
	Trees int
	// Single and Double are its table, of Record[uint32] and of Record[uint64]. A run reads just one of them.
	Single, Double *weight.Weight

	first   int      // the index of its first tree in the forest
	starts  []int    // where each tree's records start, not counting the headers, and then where the last ends
	targets []uint64 // the Key of each header
}

// New checks the trees in a node's lists, which have the names of its attributes. If zerosAreVoid is true, a
// vote of zero is the same as none, provided that no vote is negative.
func New(lists map[string]*weight.Weight, targets int, zerosAreVoid bool) (*Forest, error) {
	f := &Forest{targets: targets, columnOf: map[int]int{}, OnlyTarget: -1}
	c := f.newCompiler(lists)
	f.compilers.New = func() any { return f.newCompiler(lists) }
	for _, name := range []string{"nodes_values", "nodes_splits", "target_weights", "leaf_weights"} {
		f.Double = f.Double || lists[name] != nil && lists[name].Type == tensor.Float64
	}
	if lists["tree_roots"] != nil {
		f.source = indexRooted(c.reader)
		f.surveyVotes(c.reader, "leaf_targetids", "leaf_weights")
	} else {
		f.source = indexNumbered(c.reader)
		f.surveyVotes(c.reader, "target_ids", "target_weights")
	}
	f.skipZeros = zerosAreVoid && !f.Negative

	columns, total := []int{0}, 0
	c.column = func(description int) int {
		if f.columnOf[description] == 0 {
			f.columnOf[description] = len(columns)
			columns = append(columns, description)
			f.Features = max(f.Features, description/2+1)
		}
		return f.columnOf[description]
	}
	part := &Part{starts: []int{0}}
	f.Parts = []*Part{part}
	for tree := 0; c.err == nil && tree < f.source.trees(); tree++ {
		c.compile(tree, true)
		total += len(c.records)
		if total > 64*c.elements() || len(c.records) > math.MaxInt32/2 {
			c.fail(errors.New("its trees are too large, or share too many nodes"))
		}
		if part.Trees > 0 && part.starts[part.Trees]+len(c.records) > partRecords {
			part = &Part{first: tree, starts: []int{0}}
			f.Parts = append(f.Parts, part)
		}
		part.starts, part.targets = append(part.starts, part.starts[part.Trees]+len(c.records)), append(part.targets, c.target)
		part.Trees++
	}
	if f.source.trees() == 0 {
		c.fail(errors.New("it has no trees"))
	}
	if c.err != nil {
		return nil, c.err
	}
	f.Columns = weight.FromDense("tree columns", tensor.Ints(columns...))
	for i, p := range f.Parts {
		name, shape := fmt.Sprint("trees ", i), tensor.Shape{p.Trees + p.starts[p.Trees], 3}
		p.Single = weight.New(name, tensor.Uint32, shape, table[uint32]{f, p})
		p.Double = weight.New(name, tensor.Uint64, shape, table[uint64]{f, p})
	}
	return f, nil
}

func (f *Forest) surveyVotes(r *reader, targetsName, votesName string) {
	targets, votes := r.ints(targetsName), r.floats(votesName)
	r.sameLength(targetsName, votesName)
	for i := 0; i < targets.len && r.err == nil; i++ {
		target := int(targets.scan(i))
		if target < 0 || target >= f.targets {
			r.failf("a leaf votes for target or class %d, and there are %d", target, f.targets)
		}
		if i == 0 {
			f.OnlyTarget = target
		} else if target != f.OnlyTarget {
			f.OnlyTarget = -1
		}
		f.Negative = f.Negative || votes.scan(i) < 0
	}
}

// A table is the source of a part's weight.
type table[B Bits] struct {
	forest *Forest
	part   *Part
}

func (t table[B]) Read(dst []byte, offset int) error {
	p, out, size := t.part, tensor.As[B](dst), len(tensor.Raw([]B{0}))
	c := t.forest.compilers.Get().(*compiler) // it may still hold the tree that the last read ended in
	tree := -1
	for at := offset / size; len(out) > 0; {
		var r Record[uint64]
		if i := at/3 - p.Trees; i < 0 {
			r = Record[uint64]{Key: p.targets[at/3], Next: uint64(p.Trees + p.starts[at/3])}
		} else {
			if tree < 0 || i >= p.starts[tree+1] {
				tree = sort.SearchInts(p.starts, i+1) - 1
				c.compile(p.first+tree, size == 8)
				if len(c.records) != p.starts[tree+1]-p.starts[tree] {
					c.failf("its trees have changed: %w", weight.ErrChanged)
				}
				if c.err != nil {
					return c.err
				}
			}
			r = c.placed(i-p.starts[tree], p.Trees+p.starts[tree])
		}
		n := copy(out, []B{B(r.Key), B(r.Column), B(r.Next)}[at%3:])
		out, at = out[n:], at+n
	}
	t.forest.compilers.Put(c)
	return nil
}

// Modes are the names of the kinds of node, in the order of their numbers in TreeEnsemble.
var Modes = []string{"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER", "LEAF"}

const (
	modeLEQ = iota
	modeLT
	modeGTE
	modeGT
	modeEQ
	modeNEQ
	modeMember
	modeLeaf
)

// ModeNumber returns the index of a name in Modes.
func ModeNumber(name string) (int, error) {
	i := slices.Index(Modes, name)
	if i < 0 {
		return 0, fmt.Errorf("%.40q in nodes_modes is not one of %q", name, Modes)
	}
	return i, nil
}
