package boxed

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/ebb/ebb/internal/ir/box"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	maps.Copy(operators, map[string]func(*call){
		"FindKeys": findKeys, "SpreadMap": spreadMap, "CastMap": castMap,
		"ZipMap": func(c *call) {
			c.box(tensor.MapSequence, func(dst []byte) int { return box.PutMap(dst, c.in[0], c.in[1]) })
		},
	})
}

// comparer returns a function that compares element i of x with element j of y, which has the same type.
func comparer(x, y *tensor.Dense) func(i, j int) int {
	switch x.Type {
	case tensor.String:
		a, b := box.OpenStrings(x.Data), box.OpenStrings(y.Data)
		return func(i, j int) int { return bytes.Compare(a.Bytes(i), b.Bytes(j)) }
	case tensor.Float64:
		a, b := tensor.As[float64](x.Data), tensor.As[float64](y.Data)
		return func(i, j int) int { return cmp.Compare(a[i], b[j]) } // NaN equals NaN
	}
	a, b := tensor.As[int64](x.Data), tensor.As[int64](y.Data)
	return func(i, j int) int { return cmp.Compare(a[i], b[j]) }
}

// findKeys takes elements, sorted keys and their positions.
func findKeys(c *call) {
	compare, positions, strict := comparer(c.in[0], c.in[1]), tensor.As[int64](c.in[2].Data), graph.Get(c.Attrs, "strict", false)
	each(c, box.Shape(c.in[0]), func(i int) int64 {
		if j, found := sort.Find(len(positions), func(j int) int { return compare(i, j) }); found {
			return positions[j]
		}
		if strict && c.err == nil {
			c.require(false, "%.40q is not one of its categories", box.Texts(c.in[0])(i))
		}
		return int64(len(positions))
	})
}

// entries opens the map in input 0. Keys that are strings stand for integers if those are wanted, since JSON has no others.
func (c *call) entries(keyType tensor.DType) (keys, values *tensor.Dense) {
	keys, values = box.OpenMap(c.in[0].Data)
	if keys.Type == tensor.String && keyType == tensor.Int64 {
		var numbers []int64
		for _, key := range box.OpenStrings(keys.Data).All() {
			number, err := strconv.ParseInt(key, 10, 64)
			c.require(err == nil, "its map's keys should be integers, and one is %.40q", key)
			numbers = append(numbers, number)
		}
		keys = tensor.Vector(numbers...)
	}
	c.require(keys.Type == keyType, "its map's keys are %v, and should be %v", keys.Type, keyType)
	return keys, values
}

// row gives a result of one row, in which sources says which of the values goes to each position. The rest are zero or padding.
func (c *call) row(values *tensor.Dense, width int, sources map[int]int, padding string) {
	if values.Type == tensor.String {
		texts := box.OpenStrings(values.Data)
		c.strings(tensor.Shape{1, width}, func(i int) string {
			if source, present := sources[i]; present {
				return texts.At(source)
			}
			return padding
		})
		return
	}
	out, size := c.result(values.Type, 1, width), values.Type.Size()
	if len(out) == 0 {
		return
	}
	clear(out)
	for i, source := range sources {
		copy(out[i*size:][:size], values.Data[source*size:])
	}
}

// spreadMap takes a map, a sorted vocabulary and its positions.
func spreadMap(c *call) {
	keys, values := c.entries(c.in[1].Type)
	to, count := cmp.Or(tensor.DType(c.Int("to", 0)), values.Type), box.Shape(keys).Len()
	if !c.require(count == 0 || (to == tensor.String) == (values.Type == tensor.String), "its map's values are %v, and should be %v", values.Type, to) {
		return
	}
	compare, positions, sources := comparer(keys, c.in[1]), tensor.As[int](c.in[2].Data), map[int]int{}
	for i := range count {
		j, _ := sort.Find(len(positions), func(j int) int { return compare(i, j) })
		for ; j < len(positions) && compare(i, j) == 0; j++ {
			sources[positions[j]] = i
		}
	}
	c.row(c.convert(values, to), len(positions), sources, "")
}

// castMap lists a map's values in the order of their keys, or puts each at the position that its key names.
func castMap(c *call) {
	keyList, values := c.entries(tensor.Int64)
	if c.err != nil {
		return
	}
	keys, sources := tensor.As[int](keyList.Data), map[int]int{}
	order, width := tensor.Axes(len(keys)), c.Int("width", len(keys))
	slices.SortFunc(order, func(i, j int) int { return cmp.Compare(keys[i], keys[j]) })
	for position, i := range order {
		if c.Has("width") {
			position = keys[i]
		}
		if c.require(position >= 0, "its map has the negative key %d", position) && position < width {
			sources[position] = i
		}
	}
	c.row(c.convert(values, tensor.DType(c.Int("to", 0))), width, sources, "0.f") // as ONNX Runtime writes it
}

// convert converts a map's values. Numbers become text with six decimals, as in ONNX Runtime.
func (c *call) convert(values *tensor.Dense, to tensor.DType) *tensor.Dense {
	switch {
	case values.Type == to:
		return values
	case to == tensor.String:
		var texts []string
		for _, x := range tensor.Values[float64](values) {
			texts = append(texts, strconv.FormatFloat(x, 'f', 6, 64))
		}
		return box.NewStrings(values.Shape, texts...)
	case values.Type != tensor.String:
		return values.To(to)
	}
	out := tensor.NewDense(to, box.Shape(values))
	for i, text := range box.OpenStrings(values.Data).All() {
		amount, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
		c.require(err == nil, "%.40q is not a number", text)
		number := tensor.Scalar(amount)
		if whole, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64); err == nil {
			number = tensor.Scalar(whole)
		}
		tensor.Convert(to, out.Data[i*to.Size():][:to.Size()], number.Type, number.Data)
	}
	return out
}
