package cpu

import (
	"math"
	"math/bits"
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindSuppress, "Suppress") }

// A rectangle is a box of NonMaxSuppression.
type rectangle struct{ top, left, bottom, right, area float32 }

func rectangleOf(box []float32, centred bool) (r rectangle) {
	if centred {
		r = rectangle{top: box[0] - box[2]/2, left: box[1] - box[3]/2, bottom: box[0] + box[2]/2, right: box[1] + box[3]/2}
	} else {
		r = rectangle{top: min(box[0], box[2]), left: min(box[1], box[3]), bottom: max(box[0], box[2]), right: max(box[1], box[3])}
	}
	r.area = (r.bottom - r.top) * (r.right - r.left)
	return r
}

// overlap returns the intersection over union.
func (r *rectangle) overlap(other *rectangle) float32 {
	height, width := min(r.bottom, other.bottom)-max(r.top, other.top), min(r.right, other.right)-max(r.left, other.left)
	shared := float32(max(height, 0) * max(width, 0))
	return shared / (r.area + other.area - shared)
}

// isProper reports whether the area is positive and finite. If not, no overlap with r is above zero.
func (r *rectangle) isProper() bool {
	return r.bottom > r.top && r.area > 0 && r.area <= math.MaxFloat32
}

// level returns the exponent of the smallest power of two that is larger than both sides.
func (r *rectangle) level() int {
	_, exponent := math.Frexp(float64(max(r.bottom-r.top, r.right-r.left)))
	return exponent
}

// A keptBox is a rectangle in a bucket's linked list.
type keptBox struct {
	rectangle
	next int // the following box's index plus one, or 0
}

const (
	keptBoxElements = 8
	// Up to maxScanned kept boxes are quicker to compare one by one than to look up.
	maxScanned = 24
)

// keptBoxes is a spatial hash of the boxes that have been kept. Each level has a grid whose cells are
// 2^level wide, and a box is filed under the cell of its top left corner in the grid of its own level.
// So a new box is compared only with those that are near it and of a similar size.
type keptBoxes struct {
	threshold          float32
	boxes              []keptBox
	buckets            []int // the first box's index plus one, or 0; the length is a power of two
	minLevel, maxLevel int
}

func bucketsFor(boxes int) int { return 2 << bits.Len(uint(boxes)) }

func (k *keptBoxes) bucket(level, row, col int) *int {
	hash := (uint64(row)*0x9E3779B97F4A7C15 + uint64(col)*0xC2B2AE3D27D4EB4F + uint64(level)) * 0xD6E8FEB86659FD93
	return &k.buckets[hash>>32&uint64(len(k.buckets)-1)]
}

func powerOfTwo(exponent int) float64 { return math.Float64frombits(uint64(1023+exponent) << 52) }

// keep adds r unless it overlaps a kept box by more than the threshold, and reports whether r is kept.
func (k *keptBoxes) keep(r *rectangle) bool {
	if k.threshold < 0 { // then even boxes that are far apart suppress each other
		if slices.ContainsFunc(k.boxes, func(b keptBox) bool { return r.overlap(&b.rectangle) > k.threshold }) {
			return false
		}
		k.boxes = append(k.boxes, keptBox{rectangle: *r})
		return true
	}
	if !r.isProper() {
		return true
	}
	if k.suppresses(r) {
		return false
	}
	level := r.level()
	perCell := powerOfTwo(-level)
	first := k.bucket(level, int(math.Floor(float64(r.top)*perCell)), int(math.Floor(float64(r.left)*perCell)))
	k.boxes = append(k.boxes, keptBox{*r, *first})
	*first, k.minLevel, k.maxLevel = len(k.boxes), min(k.minLevel, level), max(k.maxLevel, level)
	return true
}

func (k *keptBoxes) exceeds(r, kept *rectangle) bool {
	return r.top < kept.bottom && kept.top < r.bottom && r.left < kept.right && kept.left < r.right && r.overlap(kept) > k.threshold
}

func (k *keptBoxes) scan(r *rectangle) bool {
	for i := range k.boxes {
		if k.exceeds(r, &k.boxes[i].rectangle) {
			return true
		}
	}
	return false
}

func (k *keptBoxes) suppresses(r *rectangle) bool {
	if len(k.boxes) <= maxScanned {
		return k.scan(r)
	}
	// To exceed the threshold, the intersection must cover that fraction of each side of both boxes. The
	// fraction is lowered to allow for rounding, and dropped where the areas might underflow.
	fraction := 0.99 * float64(k.threshold)
	if fraction*float64(r.area) < 0x1p-100 {
		fraction = 0
	}
	height, width := float64(r.bottom)-float64(r.top), float64(r.right)-float64(r.left)
	side := max(height, width)
	for level := k.maxLevel; level >= k.minLevel && powerOfTwo(level) > fraction*side; level-- {
		if fraction*powerOfTwo(level-1) > side {
			continue
		}
		perCell := powerOfTwo(-level)
		top, bottom := math.Floor((float64(r.top)+fraction*height)*perCell)-1, math.Floor((float64(r.bottom)-fraction*height)*perCell)
		left, right := math.Floor((float64(r.left)+fraction*width)*perCell)-1, math.Floor((float64(r.right)-fraction*width)*perCell)
		if (bottom-top+1)*(right-left+1) > float64(len(k.boxes)) {
			return k.scan(r)
		}
		for row := int(top); row <= int(bottom); row++ {
			for col := int(left); col <= int(right); col++ {
				for at := *k.bucket(level, row, col); at > 0; at = k.boxes[at-1].next {
					if k.exceeds(r, &k.boxes[at-1].rectangle) {
						return true
					}
				}
			}
		}
	}
	return false
}

// candidatesAbove lists the scores that exceed the minimum, or all if it is nil. A NaN ranks last.
func candidatesAbove(list []candidate, scores, minimum []float32) []candidate {
	for i := 0; i < len(scores); i++ {
		if minimum != nil {
			i = skipAtMost(scores, 0, 1, i, len(scores), minimum[0])
		}
		if i < len(scores) && (minimum == nil || scores[i] > minimum[0]) {
			list = append(list, candidate{sortKey(-scores[i]), i})
		}
	}
	return list
}

// bindSuppress makes a task of each class of each image. A task writes its boxes to a part of the output
// that could hold the most that it may keep, and a last phase closes the gaps between the parts.
func bindSuppress(b *binder) {
	b.rowMajor(tensor.Axes(len(b.In))...)
	shape, centred := b.In[1].Layout.Shape, b.Node.Attrs.Flag("center_point_box")
	classes, count := shape[1], shape[2]
	lines, limit := shape[0]*classes, min(b.Node.Attrs.Int("max_boxes", 0), count)
	if limit == 0 {
		lines = 0
	}
	width := min(b.width(lines*(count+100*limit)), max(lines, 1))
	candidates, boxes, buckets := b.reserve(candidateElements*count, width), b.reserve(keptBoxElements*limit, width), b.reserve(2*bucketsFor(limit), width)
	b.ranges(lines, width, func(c *target.Call, first, end, slot int) {
		for line := first; line < end; line++ {
			order := candidatesAbove(candidates.candidates(c, slot)[:0], floats(c.In[1])[line*count:][:count], optional(c, 3))
			kept := keptBoxes{
				threshold: scalar(c, 2), boxes: tensor.As[keptBox](boxes.bytes(c, slot))[:0],
				buckets: buckets.ints(c, slot)[:bucketsFor(min(limit, len(order)))], minLevel: math.MaxInt, maxLevel: math.MinInt,
			}
			clear(kept.buckets)
			corners, part := floats(c.In[0])[line/classes*4*count:], tensor.As[int](c.Out[1])[3*line*limit:][:3*limit]
			// The limit is often reached long before the last candidate, so they are sorted only as they are needed.
			found, sorted := 0, 0
			for i := 0; i < len(order) && found < limit; i++ {
				if i == sorted {
					sorted = max(2*limit, 4*sorted)
					sortRange(order[i:], 0, sorted-i)
				}
				if r := rectangleOf(corners[4*order[i].index:], centred); kept.keep(&r) {
					part[3*found], part[3*found+1], part[3*found+2] = line/classes, line%classes, order[i].index
					found++
				}
			}
			if found < limit {
				part[3*found] = -1 // marks the end of this part
			}
		}
	})
	b.serial(func(c *target.Call) {
		rows, total := tensor.As[int](c.Out[1]), 0
		for line := range lines {
			part, found := rows[3*line*limit:], 0
			for found < limit && part[3*found] >= 0 {
				found++
			}
			total += copy(rows[total:], part[:3*found])
		}
		tensor.As[int](c.Out[0])[0] = total / 3
	})
}
