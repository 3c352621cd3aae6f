package kernel

import (
	"cmp"
	"math"
)

const (
	// TileRows is how many rows of a product are computed together.
	TileRows       = 6
	maxTileVectors = 4
)

// Product describes C = Then(Bias + Start + A*B) for one panel of B. Sums are taken
// in that order, so splitting the depth and passing C as Start changes no bit.
type Product struct {
	// Row r of A starts at r*Stride, plus Gap for each line that ended before it.
	// A line has Width rows, except that the first line omits its first Skip rows. This lets
	// the rows be the windows of an image. A Width of 0 means that there is only one line.
	A                Matrix
	Width, Skip, Gap int
	// StepA, if not 0, means that A is transposed: its rows are adjacent in memory, and the elements of a
	// run are StepA apart.
	StepA int
	// A row is runs of Depth consecutive floats. Jumps has the distance from the
	// start of each to the next, and then a 0. It is nil for one run.
	Depth int
	Jumps []int
	// B has a row for each element of a row of A, padded to whole vectors.
	B []float32
	// StrideB, if set, is the distance between its rows instead. Cols must then be a whole panel.
	StrideB int

	C, Start   Matrix    // Start is optional, and may be C
	Bias       []float32 // optional
	Then       *Func     // optional
	Rows, Cols int
	// Factors is used only by Dots, for which all operands hold integer bits. Start then has one value per
	// row, and each sum starts at that value times its column's factor.
	Factors []float32
	// Ahead is prefetched while the product runs.
	Ahead []float32

	// For the assembly. Positions are in bytes.
	then                               Func
	jumps                              []int
	tiles, left, tail, back, aheadStep int
	toBytes                            int // not 0 if this is part of a ByteProduct
	atA, atC, atStart, panelBytes      int
}

var oneRun = []int{0}

// Padded rounds columns up to whole vectors.
func (isa *ISA) Padded(cols int) int { return (cols + isa.Lanes - 1) &^ (isa.Lanes - 1) }

// Multiply computes a product whose Cols are at most isa.Panel and whose Depth is not 0.
func (isa *ISA) Multiply(p *Product) {
	if p.Rows == 0 || p.Cols == 0 {
		return
	}
	p.jumps, p.then = p.Jumps, Func{}
	if p.jumps == nil {
		p.jumps = oneRun
	}
	if p.Then != nil && p.Then.InRegisters() {
		p.then = *p.Then
	}
	padded := isa.Padded(p.Cols)
	p.check(padded, isa.integer)
	if p.StrideB != 0 && p.Cols != isa.Panel {
		panic("kernel: only a whole panel can be read in place")
	}
	switch {
	case isa.table != nil:
		isa.multiplyTiles(p, padded)
	case isa.integer:
		p.portableDots(padded)
	default:
		p.portable(cmp.Or(p.StrideB, padded), isa.paired)
	}
	if p.Then != nil && !p.Then.InRegisters() {
		isa.Map(p.Then, p.C, p.C, p.Rows, p.Cols)
	}
}

func (p *Product) rowOfA(r int) int {
	if p.Width == 0 {
		return r * p.A.Stride
	}
	return r*p.A.Stride + (r+p.Skip)/p.Width*p.Gap
}

func (p *Product) check(padded int, integer bool) {
	reach := p.Depth
	for _, jump := range p.jumps {
		reach += jump
	}
	if p.StepA != 0 {
		reach += (p.Depth - 1) * (p.StepA - 1)
		if p.A.Stride != 1 || p.Width != 0 || p.StrideB != 0 {
			panic("kernel: a transposed product needs adjacent rows and a packed panel")
		}
	}
	if p.Depth <= 0 || p.jumps[len(p.jumps)-1] != 0 {
		panic("kernel: a product needs a depth, and jumps that end in 0")
	}
	_ = p.A.Data[p.rowOfA(p.Rows-1)+reach-1]
	_ = p.B[(len(p.jumps)*p.Depth-1)*cmp.Or(p.StrideB, padded)+padded-1]
	p.C.check(p.Rows, p.Cols)
	if p.Start.Data != nil && integer {
		p.Start.check(p.Rows, 1)
		_ = p.Factors[p.Cols-1]
	} else if p.Start.Data != nil {
		p.Start.check(p.Rows, p.Cols)
	}
	if p.Bias != nil {
		_ = p.Bias[p.Cols-1]
	}
}

func (isa *ISA) multiplyTiles(p *Product, padded int) {
	p.atA, p.atC, p.atStart = 0, 0, 0
	p.tail, p.back, p.left = padded-p.Cols, -4*p.Depth, p.Width-p.Skip
	if p.Width == 0 {
		p.left = p.Rows + 1
	}
	height := p.Rows
	if isa.tall && padded <= len(isa.table.tallPairs)*isa.Lanes {
		height = isa.multiplyTallTiles(p, padded/isa.Lanes)
	}
	if height == 0 {
		return
	}
	// A tile prefetches once for each 64 floats that it reads of B.
	tiles := (height + TileRows - 1) / TileRows
	chances := max(tiles*len(p.jumps)*p.Depth*padded/64, 1)
	p.aheadStep = min((4*len(p.Ahead)+chances-1)/chances, 64)
	ahead := p.Ahead
	if len(ahead) == 0 {
		p.Ahead = p.B // prefetching an unmapped address would walk the page tables
	}
	// A tile of one or two rows cannot fill the pipelines, so the last two tiles split their rows evenly.
	short := tiles*TileRows - height
	rows := [3]int{TileRows, TileRows - short, 0}
	counts := [3]int{tiles - 1, 1, 0}
	if tiles > 1 && short > 2 {
		rows[1], rows[2] = TileRows-short/2, TileRows-(short+1)/2
		counts = [3]int{tiles - 2, 1, 1}
	} else if short == 0 {
		counts = [3]int{tiles, 0, 0}
	}
	for i, n := range counts {
		tile := (rows[i]-1)*maxTileVectors + padded/isa.Lanes - 1
		p.tiles = n
		switch {
		case n == 0:
		case p.StrideB != 0:
			callFlushing(isa.table.strided[rows[i]-1], p)
		case p.StepA != 0:
			callFlushing(isa.table.transposed[tile], p)
		default:
			callFlushing(isa.table.product[tile], p)
			p.Ahead = p.Ahead[min(n*p.aheadStep*chances/tiles/4, len(p.Ahead)-1):]
		}
	}
	p.Ahead = ahead
}

func (p *Product) portable(strideB int, paired bool) {
	for r := range p.Rows {
		out := p.C.row(r, p.Cols)
		for col := 0; col < p.Cols; col += 8 {
			var sums [8]float32
			n := min(8, p.Cols-col)
			if p.Bias != nil {
				copy(sums[:n], p.Bias[col:])
			}
			for i := 0; i < n && p.Start.Data != nil; i++ {
				sums[i] += p.Start.Data[r*p.Start.Stride+col+i]
			}
			at := p.rowOfA(r)
			for run, jump := range p.jumps {
				a, b := Matrix{p.A.Data[at:], max(p.StepA, 1)}, Matrix{p.B[run*p.Depth*strideB+col:], strideB}
				if paired {
					addPairProducts(&sums, p.Depth, a, b)
				} else {
					addProducts(&sums, p.Depth, a, b)
				}
				at += jump
			}
			for i, sum := range sums[:n] {
				out[col+i] = p.then.of(sum)
			}
		}
	}
}

func (p *Product) portableDots(strideB int) {
	asInt32 := func(x float32) int32 { return int32(math.Float32bits(x)) }
	for r := range p.Rows {
		for col := range p.Cols {
			var sum int32
			if p.Bias != nil {
				sum = asInt32(p.Bias[col])
			}
			if p.Start.Data != nil {
				sum += asInt32(p.Start.Data[r*p.Start.Stride]) * asInt32(p.Factors[col])
			}
			at, b := p.rowOfA(r), col
			for _, jump := range p.jumps {
				for _, factor := range p.A.Data[at:][:p.Depth] {
					x, y := asInt32(factor), asInt32(p.B[b])
					sum += x&255*(y<<24>>24) + x>>8&255*(y<<16>>24) + x>>16&255*(y<<8>>24) + x>>24&255*(y>>24)
					b += strideB
				}
				at += jump
			}
			p.C.Data[r*p.C.Stride+col] = math.Float32frombits(uint32(sum))
		}
	}
}

// addProducts keeps the sums in variables, since Go leaves arrays in memory.
func addProducts(sums *[8]float32, depth int, a, b Matrix) {
	s0, s1, s2, s3, s4, s5, s6, s7 := sums[0], sums[1], sums[2], sums[3], sums[4], sums[5], sums[6], sums[7]
	for k := range depth {
		x, row := a.Data[k*a.Stride], (*[8]float32)(b.Data[k*b.Stride:])
		s0, s1, s2, s3 = s0+x*row[0], s1+x*row[1], s2+x*row[2], s3+x*row[3]
		s4, s5, s6, s7 = s4+x*row[4], s5+x*row[5], s6+x*row[6], s7+x*row[7]
	}
	*sums = [8]float32{s0, s1, s2, s3, s4, s5, s6, s7}
}

// Spin does rounds of multiply-adds that touch no memory, to find the processor's peak.
// It returns the number of floating-point operations.
func (isa *ISA) Spin(rounds int) int {
	if isa.table == nil {
		var sums, row [8]float32
		addProducts(&sums, rounds, Matrix{Data: row[:]}, Matrix{Data: row[:]})
		return 2 * len(sums) * rounds
	}
	call(isa.table.spin, &rowArgs{rows: max(rounds, 1)})
	return 2 * TileRows * isa.Panel * rounds
}
