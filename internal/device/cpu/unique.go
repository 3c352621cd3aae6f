package cpu

import (
	"cmp"
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindDistinct, "Distinct") }

func (typed[T]) compare(a, b []byte) int { return slices.Compare(tensor.As[T](a), tensor.As[T](b)) }

func bindDistinct(b *binder) {
	x, sorted := b.Node.Inputs[0], b.Node.Attrs.Int("sorted", 1) != 0
	rows, size, k := x.Shape[0], tensor.Bytes(x.Type, x.Shape[1]), numerics[x.Type]
	buffer := b.reserve(2*rows, 1)
	b.serialRowMajor(func(c *target.Call, _, _ []*tensor.Dense) error {
		compare := func(i, j int) int { return k.compare(c.In[0][i*size:][:size], c.In[0][j*size:][:size]) }
		order, firsts, which, counts := buffer.ints(c, 0)[:rows], tensor.As[int](c.Out[1])[:0], tensor.As[int](c.Out[2]), tensor.As[int](c.Out[3])
		for i := range order {
			order[i] = i
		}
		slices.SortFunc(order, func(i, j int) int { return cmp.Or(compare(i, j), i-j) })
		for at, i := range order {
			if at == 0 || compare(order[at-1], i) != 0 {
				firsts = append(firsts, i)
			}
			which[i] = firsts[len(firsts)-1]
		}
		tensor.As[int](c.Out[0])[0] = len(firsts)
		if !sorted {
			slices.Sort(firsts)
		}
		for number, i := range firsts {
			order[i], counts[number] = number, 0
		}
		for i, first := range which {
			which[i] = order[first]
			counts[which[i]]++
		}
		return nil
	})
}
