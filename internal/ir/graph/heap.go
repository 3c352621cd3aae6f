package graph

// Estimates of the Go heap that the parts of a graph keep, with the allocator's rounding and the pointers to them.
const (
	graphHeapBytes  = 128
	nodeHeapBytes   = 176 // with its Origin
	valueHeapBytes  = 112 // with its shape
	attrHeapBytes   = 80  // with its name and a short value
	weightHeapBytes = 256 // with its source
	constHeapBytes  = 64  // without its elements
)

// HeapBytes estimates the Go heap that the graph keeps, with its subgraphs and small constants.
func (g *Graph) HeapBytes() int64 {
	return g.heapBytes(map[*Value]struct{}{})
}

// heapBytes leaves out the constants in counted, and adds to it those that it counts.
func (g *Graph) heapBytes(counted map[*Value]struct{}) int64 {
	total := int64(graphHeapBytes + 8*len(g.Outputs))
	addConstant := func(v *Value) {
		if v == nil || !v.Constant() {
			return
		}
		if _, seen := counted[v]; !seen {
			counted[v] = struct{}{}
			total += v.heapBytes()
		}
	}
	for _, v := range g.Inputs {
		total += v.heapBytes()
	}
	for _, v := range g.Outputs {
		addConstant(v)
	}
	for _, n := range g.Nodes {
		total += int64(nodeHeapBytes + 8*len(n.Inputs) + attrHeapBytes*len(n.Attrs))
		if n.Origin != nil {
			total += int64(len(n.Origin.Name))
		}
		for _, v := range n.Inputs {
			addConstant(v)
		}
		for _, v := range n.Outputs {
			total += v.heapBytes()
		}
		for _, a := range n.Attrs {
			switch value := a.Value.(type) {
			case *Graph:
				total += value.heapBytes(counted)
			case *Value:
				addConstant(value)
			case string:
				total += int64(len(value))
			case []int:
				total += int64(8 * len(value))
			case []float32:
				total += int64(4 * len(value))
			case []string:
				for _, s := range value {
					total += int64(24 + len(s))
				}
			}
		}
	}
	return total
}

func (v *Value) heapBytes() int64 {
	total := valueHeapBytes + len(v.Name)
	if v.Weight != nil {
		total += weightHeapBytes
	}
	if v.Const != nil {
		total += constHeapBytes + len(v.Const.Data)
	}
	return int64(total)
}
