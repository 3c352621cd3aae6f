package cpu

import (
	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindCollective, op.Collectives...) }

func bindCollective(b *binder) {
	collective, onCopies := op.CollectiveOf(b.Node), b.OnHost
	b.rowMajor(tensor.Axes(len(b.In))...)
	if collective.Overwrites {
		b.In[0].Overwrite = true
	}
	b.serial(func(c *target.Call) {
		err := collective.Run(c.In, c.Out)
		if err == nil && onCopies && collective.Finish != nil {
			err = collective.Finish()
		}
		if err != nil {
			fail(c, err)
		}
	})
}
