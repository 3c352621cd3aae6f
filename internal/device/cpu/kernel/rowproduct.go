package kernel

// rowVectors is how many vectors of columns MultiplyRow computes together.
const rowVectors = 8

// MultiplyRow is Multiply for a single row and many whole panels, which are panelStep apart in B. One panel gives
// a row too few sums to hide the latency of a multiply-add, so it takes several at once. The bits are the same.
//
// It returns how many of the first columns it computed, which may be none. The caller leaves the rest to Multiply.
func (isa *ISA) MultiplyRow(p *Product, panelStep int) int {
	together := rowVectors * isa.Lanes
	cols := p.Cols / together * together
	if !isa.multipliesRows || cols == 0 || p.Rows != 1 || p.StepA != 0 || p.StrideB != 0 || len(p.Jumps) > 1 {
		return 0
	}
	_, _, _ = p.A.Data[p.Depth-1], p.B[(cols/isa.Panel-1)*panelStep+p.Depth*isa.Panel-1], p.C.Data[cols-1]
	if p.Start.Data != nil {
		_ = p.Start.Data[cols-1]
	}
	if p.Bias != nil {
		_ = p.Bias[cols-1]
	}
	p.then, p.tiles, p.back, p.panelBytes = Func{}, cols/together, -4*p.Depth, 4*panelStep
	if p.Then != nil && p.Then.InRegisters() {
		p.then = *p.Then
	}
	callFlushing(isa.table.rowProduct, p)
	if p.Then != nil && !p.Then.InRegisters() {
		isa.Map(p.Then, p.C, p.C, 1, cols)
	}
	return cols
}
