package weight

// Rows pass through a buffer of about this size, which stays in the cache, or at most the larger.
const stepBytes, mostStepBytes = 128 << 10, 512 << 10

// Rows divides the loading of a weight into parts, which may be loaded concurrently.
type Rows struct {
	// Count rows of Size bytes each are best read Step at a time.
	Count, Size, Step int

	weight  *Weight
	packing Packing
}

// RowsOf returns the rows of a weight that has elements, for a packing or else nil.
func RowsOf(w *Weight, packing Packing) Rows {
	r, together := Rows{Count: w.Shape.Len(), Size: w.Type.Size(), weight: w, packing: packing}, 1
	if packing != nil {
		r.Count, r.Size, together = packing.Rows()
		r.Size *= w.Type.Size()
	}
	for together > 1 && together*r.Size > mostStepBytes {
		together /= 2
	}
	r.Step = min(max(stepBytes/r.Size/together, 1)*together, r.Count)
	return r
}

// Staging returns the bytes of the buffer that Load needs.
func (r *Rows) Staging() int {
	if r.packing == nil {
		return 0
	}
	return r.Step * r.Size
}

// Plain returns the weight, if it has no packing.
func (r *Rows) Plain() *Weight {
	if r.packing != nil {
		return nil
	}
	return r.weight
}

// Load puts rows [first, end) in their places in dst, which is for the whole weight.
func (r *Rows) Load(dst []byte, staging []byte, first, end int) error {
	if r.packing == nil {
		return r.weight.Read(dst[first*r.Size:end*r.Size], first)
	}
	for row := first; row < end; row += r.Step {
		rows := staging[:min(r.Step, end-row)*r.Size]
		if err := r.weight.Read(rows, row*r.Size/r.weight.Type.Size()); err != nil {
			return err
		}
		r.packing.Pack(dst, rows, row)
	}
	return nil
}
