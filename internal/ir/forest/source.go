package forest

import (
	"cmp"
	"math"
	"slices"
)

// A node is a split or a leaf, as the file has it.
type node struct {
	threshold  float64
	feature    int32
	yes, no    int32 // its children, as indices into the tree's nodes
	first, end int32 // a leaf's range of the tree's votes, or a split's range of its members
	mode       uint8
	missingYes bool
}

type vote struct {
	leaf, target int32
	value        float64
}

// A tree has its root first.
type tree struct {
	id      int // its number in the file
	nodes   []node
	votes   []vote
	members []float64
	indexOf map[int64]int32 // by the identifier in the file
}

// A source reads one of the two forms in which ONNX lists trees.
type source interface {
	trees() int
	read(r *reader, index int, into *tree)
}

const missingName = "nodes_missing_value_tracks_true"

// splits reads the fields that both forms have.
type splits struct {
	modes, features, missing *list[int64]
	thresholds               *list[float64]
}

func openSplits(r *reader, thresholds string) splits {
	return splits{r.ints("nodes_modes"), r.ints("nodes_featureids"), r.ints(missingName), r.floats(thresholds)}
}

func (s splits) at(i int, lastMode int64) node {
	mode, feature := s.modes.at(i), s.features.at(i)
	if mode < 0 || mode > lastMode {
		s.modes.reader.failf("its nodes_modes cannot hold %d", mode)
	}
	if mode != modeLeaf && (feature < 0 || feature >= math.MaxInt32) {
		s.modes.reader.failf("its nodes_featureids cannot hold %d", feature)
	}
	return node{mode: uint8(mode), feature: int32(feature), threshold: s.thresholds.at(i), missingYes: s.missing.len > 0 && s.missing.at(i) != 0}
}

func checkSplits(r *reader, others ...string) {
	r.sameLength("nodes_modes", append(others, "nodes_featureids", "nodes_truenodeids", "nodes_falsenodeids")...)
	if r.length(missingName) > 0 {
		r.sameLength("nodes_modes", missingName)
	}
}

// numbered is the form of TreeEnsembleClassifier and TreeEnsembleRegressor, where each node and each vote names
// its tree and its node.
type numbered []numberedTree

type numberedTree struct {
	id           int64
	nodes, votes []span // exporters write one of each
}

type span struct{ first, end int }

func extend(spans []span, i int) []span {
	if len(spans) == 0 || spans[len(spans)-1].end != i {
		return append(spans, span{i, i + 1})
	}
	spans[len(spans)-1].end++
	return spans
}

func indexNumbered(r *reader) (all numbered) {
	checkSplits(r, "nodes_treeids", "nodes_nodeids", "nodes_values")
	r.sameLength("target_ids", "target_treeids", "target_nodeids")
	indexOf, ids := map[int64]int{}, r.ints("nodes_treeids")
	for i := 0; i < ids.len && r.err == nil; i++ {
		id := ids.scan(i)
		index, known := indexOf[id]
		if !known {
			index = len(all)
			indexOf[id], all = index, append(all, numberedTree{id: id})
		}
		all[index].nodes = extend(all[index].nodes, i)
	}
	ids = r.ints("target_treeids")
	for i := 0; i < ids.len && r.err == nil; i++ {
		index, known := indexOf[ids.scan(i)]
		if !known {
			r.failf("a vote is for tree %d, which has no nodes", ids.at(i))
			break
		}
		all[index].votes = extend(all[index].votes, i)
	}
	return all
}

func (all numbered) trees() int { return len(all) }

func (all numbered) read(r *reader, index int, t *tree) {
	from, fields := all[index], openSplits(r, "nodes_values")
	ids, yes, no := r.ints("nodes_nodeids"), r.ints("nodes_truenodeids"), r.ints("nodes_falsenodeids")
	t.id = int(from.id)
	// Most exporters number the nodes by position, and then no map is needed.
	count, inOrder := 0, true
	for _, s := range from.nodes {
		for i := s.first; i < s.end; i++ {
			inOrder = inOrder && ids.at(i) == int64(count)
			count++
		}
	}
	for _, s := range from.nodes {
		for i := s.first; i < s.end && !inOrder; i++ {
			if _, repeated := t.indexOf[ids.at(i)]; repeated {
				r.failf("tree %d has node %d twice", t.id, ids.at(i))
			}
			t.indexOf[ids.at(i)] = int32(len(t.indexOf))
		}
	}
	find := func(id int64) int32 {
		if inOrder && id >= 0 && id < int64(count) {
			return int32(id)
		}
		found, known := t.indexOf[id]
		if !known {
			r.failf("tree %d refers to node %d, which it does not have", t.id, id)
		}
		return found
	}
	t.nodes = slices.Grow(t.nodes, count)
	for _, s := range from.nodes {
		for i := s.first; i < s.end && r.err == nil; i++ {
			n := fields.at(i, modeLeaf)
			if n.mode == modeMember {
				r.failf("only TreeEnsemble has the mode BRANCH_MEMBER")
			}
			if n.mode != modeLeaf {
				n.yes, n.no = find(yes.at(i)), find(no.at(i))
			}
			t.nodes = append(t.nodes, n)
		}
	}
	leaves, targets, values := r.ints("target_nodeids"), r.ints("target_ids"), r.floats("target_weights")
	for _, s := range from.votes {
		for i := s.first; i < s.end && r.err == nil; i++ {
			t.votes = append(t.votes, vote{find(leaves.at(i)), int32(targets.at(i)), values.at(i)})
		}
	}
	if r.err != nil {
		return
	}
	slices.SortStableFunc(t.votes, func(a, b vote) int { return cmp.Compare(a.leaf, b.leaf) })
	for i, v := range t.votes {
		n := &t.nodes[v.leaf]
		if n.end == 0 {
			n.first = int32(i)
		}
		n.end = int32(i + 1)
	}
}

// rooted is the form of TreeEnsemble, where splits and leaves are in separate lists, and refer to each other by position.
type rooted struct {
	count   int
	members map[int]span // the range of membership_values of each split that has one
}

func indexRooted(r *reader) rooted {
	checkSplits(r, "nodes_splits", "nodes_trueleafs", "nodes_falseleafs")
	all := rooted{r.length("tree_roots"), map[int]span{}}
	modes, values, next := r.ints("nodes_modes"), r.floats("membership_values"), 0
	for i := 0; i < modes.len && r.err == nil; i++ {
		if modes.scan(i) != modeMember {
			continue
		}
		if next >= values.len {
			r.failf("its membership_values has no set for node %d", i)
		}
		first := next
		for next < values.len && !math.IsNaN(values.scan(next)) {
			next++
		}
		all.members[i] = span{first, next}
		next++
	}
	return all
}

func (all rooted) trees() int { return all.count }

func (all rooted) read(r *reader, index int, t *tree) {
	fields, members := openSplits(r, "nodes_splits"), r.floats("membership_values")
	yes, no, yesIsLeaf, noIsLeaf := r.ints("nodes_truenodeids"), r.ints("nodes_falsenodeids"), r.ints("nodes_trueleafs"), r.ints("nodes_falseleafs")
	targets, values := r.ints("leaf_targetids"), r.floats("leaf_weights")
	t.id = index
	var positions []int // of each node that is a split
	add := func(position, isLeaf int64) int32 {
		at := int32(len(t.nodes))
		if isLeaf != 0 {
			t.votes = append(t.votes, vote{at, int32(targets.at(int(position))), values.at(int(position))})
			t.nodes = append(t.nodes, node{mode: modeLeaf, first: int32(len(t.votes) - 1), end: int32(len(t.votes))})
		} else if earlier, known := t.indexOf[position]; known {
			return earlier
		} else {
			t.indexOf[position], t.nodes = at, append(t.nodes, fields.at(int(position), modeMember))
		}
		positions = append(positions, int(position))
		return at
	}
	add(r.ints("tree_roots").at(index), 0)
	for i := 0; i < len(t.nodes) && r.err == nil; i++ {
		n, position := t.nodes[i], positions[i]
		if n.mode == modeLeaf {
			continue
		}
		n.yes, n.no = add(yes.at(position), yesIsLeaf.at(position)), add(no.at(position), noIsLeaf.at(position))
		n.first = int32(len(t.members))
		for s := all.members[position]; s.first < s.end; s.first++ {
			t.members = append(t.members, members.at(s.first))
		}
		n.end = int32(len(t.members))
		t.nodes[i] = n
	}
}
