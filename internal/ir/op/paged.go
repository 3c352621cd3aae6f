package op

import (
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// PageTokens is how many positions of a sequence one page of a key-value cache holds.
const PageTokens = 32

// KVCache tells the PagedAttention nodes of a graph where the keys and values of each sequence are. Pages are not
// inputs of the graph, because their number changes from step to step and a plan has a fixed list of inputs.
//
// Its owner takes the pages from the budget, and sets Sequences between runs. It serves one run at a time.
type KVCache struct {
	// Sequences has, for each sequence, a table for each group of layers.
	Sequences [][]PageTable
}

// PageTable lists the pages of one sequence for one group of layers. Pages[i] holds the positions from
// (First+i)*PageTokens on, as float16. A new page may have any contents, and one that no query sees may be nil.
type PageTable struct {
	First int
	Pages [][]byte
}

// Paged is the attribute "paged" of a PagedAttention node. All the layers of a group have the same one.
type Paged struct {
	Cache *KVCache
	// Group selects a sequence's page table, and each of that table's pages has a part for each of Layers layers.
	Group, Layers int
	// Each of KeyHeads heads of keys and values serves Heads/KeyHeads heads of queries. A head has Size elements.
	Heads, KeyHeads, Size int
	// Window, unless it is 0, is how many positions a query sees, its own included.
	Window int
	// Epsilon is that of the norms of the queries and keys.
	Epsilon float32
}

// HeadBytes returns the size of the keys and values of one head of one layer in a page. The kernels read values in
// strips of PageTokens elements, so those are padded to whole strips.
func (p Paged) HeadBytes() int {
	return tensor.Bytes(tensor.Float16, PageTokens*(p.Size+ceilDiv(p.Size, PageTokens)*PageTokens))
}

// PageBytes returns the size of a page.
func (p Paged) PageBytes() int { return p.Layers * p.KeyHeads * p.HeadBytes() }

// PagedOf returns the attribute of a PagedAttention node.
func PagedOf(n *graph.Node) Paged { return graph.Get(n.Attrs, "paged", Paged{}) }

// The inputs of PagedAttention. The last three are optional.
const (
	PagedQueries   = iota // [rows, Heads*Size]
	PagedKeys             // [rows, KeyHeads*Size]
	PagedValues           // [rows, KeyHeads*Size]
	PagedPositions        // int32[rows]
	PagedSequences        // int32[rows], each an index of KVCache.Sequences, or negative for a row of padding
	PagedAngles           // [rows, Size]: Size/2 cosines and then as many sines
	PagedQueryGain        // [Size]
	PagedKeyGain          // [Size]
)

func init() {
	// PagedAttention is causal attention over a KVCache. It applies the RMS norms that it has gains for to each head
	// of the queries and keys, rotates element i with element i+Size/2 by the angles, and writes each row's keys and
	// values into the part of a page that the attribute "layer" names. Each query then attends to the positions of
	// its sequence up to its own, with scores that are multiplied by the attribute "scale". The result has the shape of
	// the queries, and is zero in a row of padding.
	//
	// The bits of a row do not depend on the other rows. Running a node again writes the same bytes, so a run that
	// stops half way can be repeated.
	define(Def{Internal: true, Infer: inferPagedAttention}, "PagedAttention")
}

func inferPagedAttention(n *graph.Node) {
	p, q := PagedOf(n), n.Inputs[PagedQueries]
	if layer := n.Attrs.Int("layer", 0); p.Cache == nil || min(p.Heads, p.KeyHeads, p.Size) < 1 || p.Heads%p.KeyHeads != 0 || layer >= p.Layers {
		rejectf("its settings %+v are not valid for layer %d", p, layer)
	}
	needRank(q, "the queries", 2, 2)
	rows := q.Shape[0]
	needShape(q, "the queries", rows, p.Heads*p.Size)
	needShape(n.Inputs[PagedKeys], "the keys", rows, p.KeyHeads*p.Size)
	needShape(n.Inputs[PagedValues], "the values", rows, p.KeyHeads*p.Size)
	needShape(n.Inputs[PagedPositions], "the positions", rows)
	needShape(n.Inputs[PagedSequences], "the sequences", rows)
	needShape(n.Input(PagedAngles), "the angles", rows, p.Size/2*2)
	needShape(n.Input(PagedQueryGain), "the gains of the queries", p.Size)
	needShape(n.Input(PagedKeyGain), "the gains of the keys", p.Size)
	commonType(func(t tensor.DType) bool { return t == tensor.Int32 }, n.Inputs[PagedPositions], n.Inputs[PagedSequences])
	commonType(func(t tensor.DType) bool { return t == tensor.Float32 },
		q, n.Inputs[PagedKeys], n.Inputs[PagedValues], n.Input(PagedAngles), n.Input(PagedQueryGain), n.Input(PagedKeyGain))
	likeInput(n)
}
