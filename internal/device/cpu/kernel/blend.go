package kernel

// Blend describes a resampling of the rows of a matrix whose rows follow each other. Row i of Dst is
// the sum of Taps rows of Src from element Starts[i] on, each times the next of the Weights. Each product
// is rounded before it is added, so that plain Go gives the same bits.
type Blend struct {
	Dst, Src   []float32
	Starts     []int
	Weights    []float32
	Taps, Cols int

	// For the assembly.
	rows, rowBytes int
}

// BlendRows computes a Blend, which must have at least one tap.
func (isa *ISA) BlendRows(b *Blend) {
	if len(b.Starts) == 0 || b.Cols == 0 {
		return
	}
	_, _ = b.Dst[len(b.Starts)*b.Cols-1], b.Weights[len(b.Starts)*b.Taps-1]
	switch {
	case b.Cols == 1:
		b.single()
	case isa.table == nil:
		b.portable()
	default:
		for _, start := range b.Starts {
			_, _ = b.Src[start], b.Src[start+b.Taps*b.Cols-1]
		}
		b.rows, b.rowBytes = len(b.Starts), 4*b.Cols
		call(isa.table.blend, b)
	}
}

// single is for rows of one float, which leave nothing for a vector to do.
func (b *Blend) single() {
	dst, src, weights := b.Dst[:len(b.Starts)], b.Src, b.Weights
	switch b.Taps {
	case 2:
		for i, start := range b.Starts {
			dst[i] = float32(weights[2*i]*src[start]) + float32(weights[2*i+1]*src[start+1])
		}
	case 4:
		for i, start := range b.Starts {
			w, x := (*[4]float32)(weights[4*i:]), (*[4]float32)(src[start:])
			dst[i] = float32(w[0]*x[0]) + float32(w[1]*x[1]) + float32(w[2]*x[2]) + float32(w[3]*x[3])
		}
	default:
		b.portable()
	}
}

func (b *Blend) portable() {
	for i, start := range b.Starts {
		weights, rows := b.Weights[i*b.Taps:][:b.Taps], b.Src[start:]
		for col := range b.Cols {
			sum := float32(weights[0] * rows[col]) // the conversion keeps the compiler from fusing
			for k := 1; k < len(weights); k++ {
				sum += float32(weights[k] * rows[k*b.Cols+col])
			}
			b.Dst[i*b.Cols+col] = sum
		}
	}
}
