package weight

// Rows are packed from a staging buffer of about stepBytes, which is small enough to stay in the CPU's cache.
// It may grow to maxStepBytes for a packing that prefers many rows at once.
// A strip gets stripBytes, since each of its rows costs a system call.
const stepBytes, stripBytes, maxStepBytes = 128 << 10, 256 << 10, 512 << 10

// Rows divides the loading of a weight into parts, which may be loaded concurrently.
type Rows struct {
	// There are Count rows of Size bytes each, which are best read Step rows at a time.
	Count, Size, Step int

	weight  *Weight
	packing Packing
	// stripWidth, if not 0, means that a matrix is loaded in strips of that many columns. Count and Size then
	// describe the rows of the strips, one strip after another.
	stripWidth int
}

// RowsOf divides a weight, which must not be empty, into rows. If packing is nil, each element is a row.
func RowsOf(w *Weight, packing Packing) Rows {
	r, together := Rows{Count: w.Shape.Len(), Size: w.Type.Size(), weight: w, packing: packing}, 1
	if packing != nil {
		r.Count, r.Size, together = packing.Rows()
		r.Size *= w.Type.Size()
	}
	if strips, ok := packing.(StripPacking); ok && together*r.Size > maxStepBytes {
		if columns, unit := strips.Columns(); columns > 0 {
			columnBytes := r.Size / columns
			r.stripWidth = max(stripBytes/(together*columnBytes)/unit, 1) * unit
			r.Count, r.Size = r.Count*((columns+r.stripWidth-1)/r.stripWidth), r.stripWidth*columnBytes
		}
	}
	for together > 1 && together*r.Size > maxStepBytes {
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

// Plain returns the weight if it is loaded without packing, and otherwise nil.
func (r *Rows) Plain() *Weight {
	if r.packing != nil {
		return nil
	}
	return r.weight
}

// Load reads rows [first, end) and writes them to their places in dst, the buffer for the whole weight.
func (r *Rows) Load(dst []byte, staging []byte, first, end int) error {
	if r.packing == nil {
		return r.weight.Read(dst[first*r.Size:end*r.Size], first)
	}
	if r.stripWidth > 0 {
		return r.loadStrips(dst, staging, first, end)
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

func (r *Rows) loadStrips(dst []byte, staging []byte, first, end int) error {
	whole := r.packing.(StripPacking)
	height, length, _ := whole.Rows()
	columns, _ := whole.Columns()
	lines := length / columns // rows of the matrix in one row of the packing
	for first < end {
		row, from := first%height, first/height*r.stripWidth
		count, width := min(r.Step, end-first, height-row), min(r.stripWidth, columns-from)
		lineBytes := width * r.weight.Type.Size()
		for i := range count * lines {
			if err := r.weight.Read(staging[i*lineBytes:][:lineBytes], (row*lines+i)*columns+from); err != nil {
				return err
			}
		}
		strip, offset := whole.Strip(from, width)
		strip.Pack(dst[offset:], staging[:count*lines*lineBytes], row)
		first += count
	}
	return nil
}
