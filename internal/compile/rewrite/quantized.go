package rewrite

import (
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// channelAxis returns the axis of a product's or a convolution's result that has its channels.
func channelAxis(layer *graph.Node) int {
	if strings.HasSuffix(layer.Op, "MatMul") || layer.Op == "Linear" {
		return len(layer.Outputs[0].Shape) - 1
	}
	return 1
}

// scaleIntegers fuses a Cast to float32 and a scale by channel into the integer MatMul or Conv before them.
func scaleIntegers(_ *fuser, n *graph.Node) {
	for side := 0; side < 2 && n.Op == "Mul"; side++ {
		cast, scale := soleProducer(n.Inputs[side], "Cast"), n.Inputs[1-side]
		if cast == nil {
			continue
		}
		layer := soleProducer(cast.Inputs[0], "IntegerMatMul", "IntegerConv")
		if layer == nil || !n.Outputs[0].Shape.Equal(layer.Outputs[0].Shape) {
			continue
		}
		perChannel := slices.Repeat([]int{1}, len(n.Outputs[0].Shape))
		perChannel[channelAxis(layer)] = n.Outputs[0].Shape[channelAxis(layer)]
		if tensor.Covers(perChannel, scale.Shape) {
			copyOpFrom(n, layer)
			n.SetInput(op.ProductScale, scale)
		}
	}
}

// dequantized returns the Rescale that produces v, if all it does is dequantize one tensor of bytes.
func dequantized(v *graph.Value) *graph.Node {
	if n := producer(v, "Rescale"); n != nil && len(n.Inputs) == op.RescaleSecond {
		return n
	}
	return nil
}

// narrowWeight traces a layer's weight back to a constant w. It returns the Cast or Dequantize that
// converts w, or nil if there is none, and whether w is also transposed on the way.
func narrowWeight(layer *graph.Node) (source *graph.Node, w *graph.Value, transposed bool) {
	for w = layer.Inputs[1]; !w.Constant(); {
		if x := transposedMatrices(w); x != nil && layer.Op == "MatMul" {
			w, transposed = x, !transposed
		} else if n := producer(w, "Cast", "Dequantize"); n != nil && source == nil {
			source, w = n, n.Inputs[0]
		} else {
			return nil, nil, false
		}
	}
	if layer.Op == "MatMul" && len(w.Shape) != 2 || w.Shape.Len() == 0 {
		source = nil
	}
	return source, w, transposed
}

// columnAxis returns the axis of a layer's weight that has the channels of its result.
func columnAxis(layer *graph.Node, transposed bool) int {
	if layer.Op == "MatMul" && !transposed {
		return 1
	}
	return 0
}

func withTransB(attrs graph.Attrs, transposed bool) graph.Attrs {
	if transposed {
		return attrs.With("transB", 1)
	}
	return attrs
}

// useIntegers makes a MatMul or a Conv compute on 8-bit integers, if both its operands are dequantized from them.
func useIntegers(f *fuser, n *graph.Node) {
	input := dequantized(n.Input(0))
	if input == nil || n.Op != "MatMul" && n.Op != "Conv" || n.Inputs[0].Shape.Len() == 0 {
		return
	}
	depthwise := n.Op == "Conv" && op.ByteDepthwise(n)
	if n.Op == "Conv" && !depthwise && !op.ChannelsPack(n) {
		return
	}
	source, w, transposed := narrowWeight(n)
	if source == nil || source.Op != "Dequantize" || w.Type != tensor.Int8 && w.Type != tensor.Uint8 {
		return
	}
	if axis := op.ScaleAxis(source); axis >= 0 && (axis != columnAxis(n, transposed) || source.Attrs.Flag("block_size")) {
		return
	}
	axis, rank, x, zero := channelAxis(n), len(n.Outputs[0].Shape), input.Inputs[0], input.Inputs[2]
	if !depthwise {
		x = op.PadChannels(f, x, zero, axis)
	}
	replaceOp(n, "Integer"+n.Op, withTransB(n.Attrs, transposed), x, w, n.Input(op.BiasInput), n.Input(op.ResidualInput),
		zero, op.ByChannel(f, source.Input(2), axis, rank), op.ByChannel(f, op.ScaleProduct(f, input.Inputs[1], source.Inputs[1]), axis, rank))
}

// poolBytes moves a MaxPool before the dequantization of its input, which then has fewer elements to convert.
func poolBytes(f *fuser, n *graph.Node) {
	input := dequantized(n.Input(0))
	if n.Op != "MaxPool" || input == nil || !op.PoolsBytes(n) {
		return
	}
	if scale, known := input.Inputs[1].Scalar(); known && scale > 0 {
		replaceOp(n, "Rescale", nil, f.Add("ByteMaxPool", n.Attrs, input.Inputs[0]), input.Inputs[1], input.Inputs[2])
	}
}

// keepNarrow lets a MatMul read a weight of 16 bits or fewer directly, so that no float32 copy of it is made.
func keepNarrow(f *fuser, n *graph.Node) {
	if n.Op != "MatMul" {
		return
	}
	source, w, transposed := narrowWeight(n)
	if source == nil || !tensor.IsHalf(w.Type) && (w.Type.Size() != 1 || w.Type == tensor.Bool || tensor.IsTinyFloat(w.Type)) {
		return
	}
	attrs, tables, cols := withTransB(n.Attrs, transposed), []*graph.Value(nil), columnAxis(n, transposed)
	if source.Op == "Dequantize" {
		axis, block := op.ScaleAxis(source), source.Attrs.Int("block_size", 0)
		tables = []*graph.Value{source.Inputs[1], source.Input(2)} // scales and zero points
		switch {
		case axis == 1-cols && block > 0: // in blocks along the summed axis, as the kernel expects
		case axis < 0 || axis == cols && block == 0: // by tensor or by column, which is one block
			row := []int{1, 1}
			block, row[cols] = w.Shape[1-cols], w.Shape[cols]
			for i := 0; i < len(tables) && tables[i] != nil; i++ {
				tables[i] = f.Add("Expand", nil, op.ByChannel(f, tables[i], cols, 2), op.Ints(row...))
			}
		default:
			return
		}
		attrs = attrs.With("block", block)
		if source.Attrs.Flag(op.ByteInput) {
			attrs = attrs.With(op.ByteInput, 1)
		}
	}
	replaceOp(n, "NarrowMatMul", attrs, append([]*graph.Value{n.Inputs[0], w, n.Input(op.BiasInput), n.Input(op.ResidualInput)}, tables...)...)
}

// fuseRescale fuses a quantization into the integer layer before it. Failing that, it takes in the
// activation and the Add before it, and the dequantization of their operands.
func fuseRescale(_ *fuser, n *graph.Node) {
	if n.Op != "Rescale" || n.Input(op.RescaleResult) == nil {
		return
	}
	x, result := n.Inputs[0], n.Inputs[op.RescaleResult:]
	if layer := soleProducer(x, "IntegerMatMul", "IntegerConv"); layer != nil {
		copyOpFrom(n, layer)
		n.SetInput(op.ResultScale, result[0])
		n.SetInput(op.ResultZero, result[1])
		return
	}
	if funcs := soleProducer(x, "Map"); funcs != nil {
		x, n.Attrs = funcs.Inputs[0], funcs.Attrs
	}
	terms := []*graph.Value{x}
	if sum := soleProducer(x, "Add"); sum != nil && sum.Inputs[0].Shape.Equal(sum.Inputs[1].Shape) {
		terms = sum.Inputs
	}
	for i, term := range terms {
		n.Inputs[i*op.RescaleSecond] = term
		if dequantized(term) != nil {
			copy(n.Inputs[i*op.RescaleSecond:], term.Producer.Inputs)
		}
	}
}

// decomposeDequantize replaces a Dequantize that no layer has absorbed by plain operators, which convert the weight in each run.
func decomposeDequantize(f *fuser, n *graph.Node) {
	if n.Op == "Dequantize" {
		f.alias(n, op.DecomposeDequantize(f, n))
	}
}
