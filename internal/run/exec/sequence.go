package exec

import (
	"fmt"

	"github.com/ebb/ebb/internal/compile/plan"
	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/mem"
)

// grow adds what an iteration returned to a loop-carried sequence. The first call copies the loop's
// argument into result, and later ones copy again only when that is full. It holds several views at once,
// which is safe because sequences grow in place only on the host.
func (j *Job) grow(result *Value, capacity *box.Capacity, current, added Value, growth plan.Growth) error {
	if current.Type != tensor.Sequence {
		return fmt.Errorf("its body treats a value of type %v as a sequence", current.Type)
	}
	return j.Device.View(added.Data, func(data []byte) error {
		items, bytes := box.Sequence(data), 0
		count := items.Len()
		if growth == plan.Inserts {
			count = 1 // the second item is the position
		}
		for i := range count {
			bytes += box.ItemBytes(items.At(i))
		}
		if !capacity.Holds(count, bytes) {
			err := j.recode(result, current, func(dst []byte, s box.Sequence) int { return capacity.Grow(dst, s, count, bytes) })
			if err != nil {
				return err
			}
		}
		return j.Device.Change(result.Data, func(data []byte) error {
			s := box.Sequence(data)
			for i := range count {
				item, at := items.At(i), s.Len()
				if at > 0 && s.At(0).Type != item.Type {
					return fmt.Errorf("a sequence cannot mix %v and %v", s.At(0).Type, item.Type)
				}
				if growth == plan.Inserts {
					var err error
					at, err = box.Position(tensor.As[int](items.At(1).Data)[0], at, at)
					if err != nil {
						return err
					}
				}
				capacity.Insert(s, at, item)
			}
			return nil
		})
	})
}

// trim replaces a sequence that has grown by a copy without spare capacity.
func (j *Job) trim(sequence *Value) error {
	return j.recode(sequence, *sequence, func(dst []byte, s box.Sequence) int { return box.PutSequence(dst, s.Len(), s.At) })
}

// recode writes a sequence into a new block, which takes the place of result's. Given no memory, write
// returns the size that it needs.
func (j *Job) recode(result *Value, from Value, write func(dst []byte, s box.Sequence) int) error {
	var block *mem.Block
	err := j.Device.View(from.Data, func(s []byte) (err error) {
		block, err = j.alloc(int64(write(nil, s)), mem.Activations)
		if err != nil {
			return err
		}
		return j.Device.Fill(block.Bytes(), func(dst []byte) error {
			write(dst, s)
			return nil
		})
	})
	if block != nil {
		j.discard([]Value{*result})
		*result = Value{Type: tensor.Sequence, Layout: tensor.RowMajor(tensor.Shape{len(block.Bytes())}), Data: block.Bytes(), Block: block}
	}
	return err
}
