package training

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/ebb/ebb"
)

// errDiverged is why weights are not saved. A step with a finite loss can have a gradient or an update
// that is not, and only the next step's loss would show that.
var errDiverged = errors.New("the weights are no longer finite, so they are not saved")

// notFinite returns the names of the weights that have a NaN or an infinity.
func (t *training) notFinite() (names []string, err error) {
	for _, name := range slices.Sorted(maps.Keys(t.model.Weights)) {
		weight := t.model.Weights[name]
		if weight.DType() != ebb.Float32 {
			continue
		}
		err := ebb.View(weight, func(elements []float32) error {
			if slices.ContainsFunc(elements, func(x float32) bool { return !(math.Abs(float64(x)) <= math.MaxFloat32) }) {
				names = append(names, name)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return names, nil
}

// checkWeights fails if a weight that was finite when the run began is not any more.
func (t *training) checkWeights() error {
	names, err := t.notFinite()
	names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(t.neverFinite, name) })
	if len(names) == 0 {
		return err
	}
	return fmt.Errorf("after step %d %w (%s): lower --lr, set --clip-norm, or scale the inputs", t.done, errDiverged, listSome(names))
}
