package data

import (
	"slices"

	"github.com/ebb/ebb"
)

// Blank returns tensors like those of a full batch, for planning a step before any example is read.
// Their elements mean nothing. The loader owns them.
func (l *Loader) Blank() []*ebb.Tensor { return slices.Clone(l.batches[(l.position+1)%2]) }
