package plan

import (
	"encoding/binary"
	"math"
	"reflect"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
)

// Limits that keep a bindingCache small.
const (
	maxCachedBindings = 256
	maxKeyedOperands  = 12
	maxKeyedList      = 64
)

// A bindingCache lets nodes that differ only in the memory that they use share one kernel. Models repeat their
// layers, and tiled graphs their tiles, so this saves most of the time and heap that binding would take.
type bindingCache struct {
	bindings map[string]*cachedBinding
	numbers  map[any]int // stands in a key for an attribute of any other comparable type
	key      []byte
	passes   int // how many passes over a graph have begun
}

type cachedBinding struct {
	target.Binding
	lastPass int // the latest pass whose plan counts the kernel's heap
}

// bind chooses the kernel of a node whose variable inputs are at in. The binding may be that of an earlier
// node, so it must not be changed. The location is that of output 0, or is zero if any will do.
func (p *planner) bind(n *graph.Node, in []location) (*target.Binding, location, error) {
	c, out := p.bindings, n.Outputs[0]
	_, isPart := p.concats[out]
	keyed := c != nil && p.locations[out.ID].storage == nil && c.setKey(n, in, isPart, p.stream)
	if keyed {
		if b := c.bindings[string(c.key)]; b != nil {
			if b.lastPass != c.passes {
				b.lastPass = c.passes
				p.plan.countKernel(n, &b.Binding)
			}
			return &b.Binding, location{}, nil
		}
	}
	b := target.NewBinding(n)
	for i, at := range in {
		if at.storage != nil {
			b.In[i].Layout = at.layout
		}
	}
	placement := p.placeInConcat(b, in)
	b.Method, b.SaveScratch = graph.Get[any](n.Attrs, "method", nil), p.stream
	if err := p.device.Bind(b); err != nil {
		return nil, location{}, err
	}
	p.plan.countKernel(n, b)
	if keyed && !placement.asked && !readsWeightItself(b) {
		if len(c.bindings) == maxCachedBindings {
			clear(c.bindings)
		}
		shared := cachedBinding{*b, c.passes}
		shared.Node, shared.Place = nil, nil // they would keep this pass's graph alive
		c.bindings[string(c.key)] = &shared
	}
	return b, placement.destination, nil
}

// readsWeightItself reports whether a kernel may depend on which weight its node has, rather than be given it.
func readsWeightItself(b *target.Binding) bool {
	for i, v := range b.Node.Inputs {
		if v != nil && v.Weight != nil && v.Const == nil && b.In[i].Unread {
			return true
		}
	}
	return b.ReadsFile
}

// setKey encodes all that a binding can depend on, and reports whether it could.
func (c *bindingCache) setKey(n *graph.Node, in []location, isPart, saveScratch bool) bool {
	if len(n.Inputs)+len(n.Outputs) > maxKeyedOperands || op.Lookup(n.Op).Random {
		return false
	}
	c.key = c.key[:0]
	c.addText(n.Op)
	c.addInts(len(n.Inputs), len(n.Outputs), len(n.Attrs), bit(isPart), bit(saveScratch))
	for i, v := range n.Inputs {
		if v == nil {
			c.addInt(-1)
			continue
		}
		c.addInt(bit(v.Weight != nil) + 2*bit(v.Const != nil))
		c.addInt(int(v.Type))
		c.addInts(v.Shape...)
		c.addInts(in[i].layout.Strides...)
		if v.Const != nil {
			if len(v.Const.Data) > graph.SmallBytes {
				return false
			}
			c.addInt(len(v.Const.Data))
			c.key = append(c.key, v.Const.Data...)
		}
	}
	for _, v := range n.Outputs {
		c.addInt(int(v.Type))
		c.addInts(v.Shape...)
	}
	for _, a := range n.Attrs {
		c.addText(a.Name)
		if !c.addAttr(a.Value) {
			return false
		}
	}
	return true
}

// addAttr adds a letter for the value's type and then the value, and reports whether it could.
func (c *bindingCache) addAttr(value any) bool {
	switch v := value.(type) {
	case int:
		c.key = append(c.key, 'i')
		c.addInt(v)
	case float32:
		c.key = append(c.key, 'f')
		c.addFloats(v)
	case []int:
		if len(v) > maxKeyedList {
			return false
		}
		c.key = append(c.key, 'l')
		c.addInts(v...)
	case []op.Func:
		c.key = append(c.key, 't')
		c.addInt(len(v))
		for _, f := range v {
			c.addFunc(f)
		}
	case op.Formula:
		c.key = append(c.key, 'e')
		c.addInt(len(v))
		for _, term := range v {
			c.addText(term.Op)
			c.addInts(term.A, term.B)
			c.addFunc(term.Func)
		}
	default:
		if !reflect.ValueOf(value).Comparable() {
			return false
		}
		number, seen := c.numbers[value]
		if !seen {
			if len(c.numbers) == maxCachedBindings {
				clear(c.numbers)
				clear(c.bindings)
				return false
			}
			number = len(c.numbers)
			c.numbers[value] = number
		}
		c.key = append(c.key, 'n')
		c.addInt(number)
	}
	return true
}

func (c *bindingCache) addInt(x int) { c.key = binary.AppendUvarint(c.key, uint64(x)) }

func (c *bindingCache) addInts(list ...int) {
	c.addInt(len(list))
	for _, x := range list {
		c.addInt(x)
	}
}

func (c *bindingCache) addText(text string) {
	c.addInt(len(text))
	c.key = append(c.key, text...)
}

// addFloats adds bits rather than values, since the sign of a zero matters.
func (c *bindingCache) addFloats(list ...float32) {
	for _, x := range list {
		c.key = binary.LittleEndian.AppendUint32(c.key, math.Float32bits(x))
	}
}

func (c *bindingCache) addFunc(f op.Func) {
	c.addText(f.Name)
	c.addFloats(f.Alpha, f.Beta, f.Low, f.High, f.Shift)
}

func bit(set bool) int {
	if set {
		return 1
	}
	return 0
}
