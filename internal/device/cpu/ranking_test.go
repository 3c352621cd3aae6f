package cpu_test

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/device/cpu"
	"github.com/ebb/ebb/internal/device/cpu/kernel"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// integerResults runs an operator on two threads, and returns its outputs, read as int64.
func integerResults(t *testing.T, name string, attrs graph.Attrs, outputs int, inputs ...*graph.Value) (results [][]int) {
	t.Helper()
	d, n := cpu.New(kernel.Portable, 2), graph.NewNode(name, inputs, outputs)
	defer d.Close()
	n.Attrs = attrs
	op.Lookup(name).Infer(n)
	if err := target.Evaluate(d, n); err != nil {
		t.Fatal(err)
	}
	for _, v := range n.Outputs {
		results = append(results, tensor.As[int](v.Const.Data))
	}
	return results
}

func constantOf[T tensor.Element](elements []T, shape ...int) *graph.Value {
	d := tensor.NewDense(tensor.TypeOf[T](), shape)
	copy(tensor.As[T](d.Data), elements)
	return graph.Const("", d)
}

func checkRanking[T tensor.Number](t *testing.T, special ...T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 150 {
		n, lines, spread := 1+random.IntN(oneOf(random, 10, 100, 3000)), oneOf(random, 1, 1, 3), oneOf(random, 2, 100, 1<<20)
		k, largest, lastWins := random.IntN(1+min(n, oneOf(random, 3, 40, n))), random.IntN(2), random.IntN(2)
		x, rarity := make([]T, n*lines), oneOf(random, 2, 50, 1<<30)
		for i := range x {
			x[i] = T(random.IntN(spread) - spread/2)
			if random.IntN(rarity) == 0 {
				x[i] = special[random.IntN(len(special))]
			}
		}
		if random.IntN(4) == 0 {
			slices.Sort(x)
		}
		attrs := graph.Of("axis", 0, "largest", largest, "select_last_index", lastWins)
		top := integerResults(t, "TopK", attrs, 2, constantOf(x, n, lines), op.Ints(k))[1]
		best := integerResults(t, []string{"ArgMin", "ArgMax"}[largest], attrs, 1, constantOf(x, n, lines))[0]
		for line := range lines {
			want := tensor.Axes(n)
			slices.SortFunc(want, func(i, j int) int {
				a, b := x[i*lines+line], x[j*lines+line]
				order := cmp.Compare(a, b)
				if math.IsNaN(float64(a)) || math.IsNaN(float64(b)) {
					order = -order
				}
				return cmp.Or(order*(1-2*largest), (i-j)*(1-2*lastWins))
			})
			if best[line] != want[0] {
				t.Fatalf("the best of %d %T with %v is %d, want %d", n, x, attrs, best[line], want[0])
			}
			for i := range k {
				if top[i*lines+line] != want[i] {
					t.Fatalf("place %d of the top %d of %d %T with %v is %d, want %d", i, k, n, x, attrs, top[i*lines+line], want[i])
				}
			}
		}
	}
}

func TestRankingsAgreeWithAFullSort(t *testing.T) {
	nan, inf, negativeZero := math.NaN(), math.Inf(1), math.Copysign(0, -1)
	checkRanking(t, float32(nan), float32(-nan), float32(inf), float32(-inf), float32(negativeZero), 0, 1e-44)
	checkRanking(t, nan, -nan, inf, -inf, negativeZero, 0, -5e-324)
	checkRanking[int8](t, math.MinInt8, math.MaxInt8)
	checkRanking[uint16](t, 0, math.MaxUint16)
	checkRanking[int64](t, math.MinInt64, math.MaxInt64, math.MaxInt64-1)
	checkRanking[uint64](t, 0, math.MaxUint64, math.MaxUint64-1)
}

func intersectionOverUnion(a, b []float32, centred bool) float32 {
	areaA, areaB, shared := float32(1), float32(1), float32(1)
	for axis := range 2 {
		ends := func(box []float32) (low, high float32) {
			if centred {
				return box[axis] - box[2+axis]/2, box[axis] + box[2+axis]/2
			}
			return min(box[axis], box[2+axis]), max(box[axis], box[2+axis])
		}
		lowA, highA := ends(a)
		lowB, highB := ends(b)
		areaA, areaB, shared = float32(areaA*(highA-lowA)), float32(areaB*(highB-lowB)), float32(shared*max(min(highA, highB)-max(lowA, lowB), 0))
	}
	return shared / (areaA + areaB - shared)
}

func TestSuppressionAgreesWithComparingAllPairs(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	pick := func(options ...float64) float32 { return float32(options[random.IntN(len(options))]) }
	for round := range 200 {
		images, classes, count := oneOf(random, 1, 2), oneOf(random, 1, 3), random.IntN(oneOf(random, 20, 400))
		limit, centred, octaves := oneOf(random, 0, 5, 60, 1000, 1000), random.IntN(2), oneOf(random, 1, 3, 10)
		unit, extent := pick(1, 1, 0.003, 1e-23, 1e17), oneOf(random, 10, 60, 500)
		threshold, minimum := pick(0, 0.1, 0.3, 0.5, 0.5, 0.8, 1, -0.5), pick(math.Inf(-1), 0, 20)
		boxes, scores := make([]float32, images*count*4), make([]float32, images*classes*count)
		for i := range boxes {
			switch {
			case random.IntN(300) == 0:
				boxes[i] = pick(math.NaN(), math.Inf(1), 0, -3e38, -1)
			case i%4 < 2:
				boxes[i] = unit * float32(random.IntN(extent)-extent/2)
			default:
				boxes[i] = unit*float32((2+random.IntN(6))<<random.IntN(octaves)) + boxes[i-2]*float32(1-centred)
			}
		}
		for i := range scores {
			scores[i] = pick(float64(random.IntN(50)-10), 40*random.Float64())
			if random.IntN(100) == 0 {
				scores[i] = float32(math.NaN())
			}
		}
		inputs := []*graph.Value{constantOf(boxes, images, count, 4), constantOf(scores, images, classes, count), constantOf([]float32{threshold}), nil}
		if round%3 > 0 {
			inputs[3] = constantOf([]float32{minimum})
		}
		var want []int
		for line := range images * classes {
			s, corners, order, kept := scores[line*count:], boxes[line/classes*count*4:], tensor.Axes(count), []int(nil)
			slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(s[j], s[i]) })
			for _, i := range order {
				overlaps := func(j int) bool { return intersectionOverUnion(corners[4*i:], corners[4*j:], centred == 1) > threshold }
				if (inputs[3] == nil || s[i] > minimum) && len(kept) < limit && !slices.ContainsFunc(kept, overlaps) {
					kept, want = append(kept, i), append(want, line/classes, line%classes, i)
				}
			}
		}
		got := integerResults(t, "Suppress", graph.Of("max_boxes", limit, "center_point_box", centred), 2, inputs...)
		if !slices.Equal(got[1][:3*got[0][0]], want) {
			t.Fatalf("round %d, with threshold %v and unit %v: its %d boxes differ from the %d wanted", round, threshold, unit, got[0][0], len(want)/3)
		}
	}
}
