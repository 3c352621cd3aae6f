package op

import (
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
)

const (
	windowAttrs = "auto_pad:s dilations:I pads:I strides:I "
	poolAttrs   = windowAttrs + "kernel_shape:I! ceil_mode:i "
	// MaxImageAxes is the most spatial axes that a convolution or pooling may have.
	MaxImageAxes = 3
	// MaxWindow limits each kernel size, stride, dilation and pad.
	MaxWindow = 1 << 18
)

func init() {
	define(Def{In: Arity{2, 3}, Attrs: windowAttrs + "kernel_shape:I group:i", Region: windowRegion, Expand: viaFloat32(isDouble), Infer: inferConv}, "Conv")
	define(Def{
		In: Arity{2, 3}, Attrs: windowAttrs + "kernel_shape:I group:i output_padding:I output_shape:I", Region: windowRegion, Expand: viaFloat32(isDouble), Infer: inferConv,
	}, "ConvTranspose")
	pool := Def{Region: windowRegion, Infer: inferPool, Expand: viaFloat32(func(t tensor.DType) bool { return isDouble(t) || isByte(t) })}
	pool.Attrs = poolAttrs + "count_include_pad:i"
	define(pool, "AveragePool")
	pool.Out, pool.Attrs = Arity{1, 2}, poolAttrs+"storage_order:i"
	pool.Expand = withBytePooling(pool.Expand)
	define(pool, "MaxPool")
}

// Span is one spatial axis of a sliding window.
type Span struct {
	In, Out                  int
	Kernel, Stride, Dilation int
	Before, After            int // padding
	First                    int // in a tile, the position that its first output has in the whole
}

// Reach returns the distance that a window covers.
func (s Span) Reach() int { return (s.Kernel-1)*s.Dilation + 1 }

// Taps returns the input position at which the window of output o starts, which may be in the padding, and the
// range [first, end) of kernel positions (taps) that fall inside the input.
func (s Span) Taps(o int) (origin, first, end int) {
	origin = o*s.Stride - s.Before
	first, end = 0, s.Kernel
	if origin < 0 {
		first = min(ceilDiv(-origin, s.Dilation), end)
	}
	if origin+s.Reach() > s.In {
		end = max(ceilDiv(max(s.In-origin, 0), s.Dilation), first)
	}
	return origin, first, end
}

// Spans returns the geometry of a convolution or pooling.
func Spans(n *graph.Node) []Span {
	if tiled := graph.Get[[]Span](n.Attrs, "spans", nil); tiled != nil {
		return tiled
	}
	needRank(n.Inputs[0], "the input", 3, 2+MaxImageAxes)
	image := n.Inputs[0].Shape[2:]
	kernel := windowList(n, "kernel_shape", len(image), 1)
	if w := n.Input(1); w != nil {
		needRank(w, "the weight", len(image)+2, len(image)+2)
		if w.Shape[2:].Len() == 0 || n.Attrs.Has("kernel_shape") && !w.Shape[2:].Equal(kernel) {
			rejectf("a weight of shape %v does not suit the kernel", w.Shape)
		}
		kernel = w.Shape[2:]
	}
	strides, dilations := windowList(n, "strides", len(image), 1), windowList(n, "dilations", len(image), 1)
	pads := windowList(n, "pads", 2*len(image), 0)
	auto := choice(n, "auto_pad", "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")
	spans := make([]Span, len(image))
	for i, size := range image {
		s := &spans[i]
		*s = Span{In: size, Kernel: kernel[i], Stride: strides[i], Dilation: dilations[i]}
		if auto == "NOTSET" || auto == "" {
			s.Before, s.After = pads[i], pads[i+len(image)]
		}
		if n.Op == "ConvTranspose" {
			s.spread(n, i, auto)
		} else {
			s.slide(auto, n.Attrs.Flag("ceil_mode"))
		}
	}
	return spans
}

// windowList returns a list attribute that must have the given length. No element may be below minValue, which
// is also the default.
func windowList(n *graph.Node, name string, length, minValue int) []int {
	list := n.Attrs.Ints(name)
	if len(list) == 0 {
		return slices.Repeat([]int{minValue}, length)
	}
	if len(list) != length || slices.Min(list) < minValue || slices.Max(list) > MaxWindow {
		rejectf("its %s %v should be %d numbers from %d to %d", name, list, length, minValue, MaxWindow)
	}
	return list
}

func (s *Span) splitPadding(padding int, extraAtEnd bool) {
	s.Before = padding - padding/2
	if extraAtEnd {
		s.Before = padding / 2
	}
	s.After = padding - s.Before
}

func (s *Span) slide(auto string, ceil bool) {
	if auto == "SAME_UPPER" || auto == "SAME_LOWER" {
		s.Out = ceilDiv(s.In, s.Stride)
		s.splitPadding(max((s.Out-1)*s.Stride+s.Reach()-s.In, 0), auto == "SAME_UPPER")
		return
	}
	travel := s.In + s.Before + s.After - s.Reach()
	if ceil {
		travel += s.Stride - 1
	}
	if travel < 0 {
		rejectf("a window of %d does not fit an axis of %d with padding of %d", s.Reach(), s.In, s.Before+s.After)
	}
	s.Out = travel/s.Stride + 1
	if ceil && (s.Out-1)*s.Stride >= s.In+s.Before {
		s.Out-- // a window may not start in the padding at the end
	}
}

func (s *Span) spread(n *graph.Node, axis int, auto string) {
	axes := len(n.Inputs[0].Shape) - 2
	full := (s.In-1)*s.Stride + s.Reach() + windowList(n, "output_padding", axes, 0)[axis]
	switch wanted := n.Attrs.Ints("output_shape"); {
	case len(wanted) >= axes:
		s.Out = wanted[len(wanted)-axes+axis]
		s.splitPadding(max(full-s.Out, 0), auto == "SAME_UPPER")
	case len(wanted) > 0:
		rejectf("its output_shape %v is too short", wanted)
	case auto == "SAME_UPPER" || auto == "SAME_LOWER":
		s.Out = min(s.In*s.Stride, full)
		s.splitPadding(full-s.Out, auto == "SAME_UPPER")
	default:
		s.Out = full - s.Before - s.After
	}
}

func imageShape(n *graph.Node, spans []Span, channels int) tensor.Shape {
	shape := tensor.Shape{n.Inputs[0].Shape[0], channels}
	for _, s := range spans {
		shape = append(shape, s.Out)
	}
	return shape
}

func inferConv(n *graph.Node) {
	spans := Spans(n)
	x, w, groups := n.Inputs[0].Shape, n.Inputs[1].Shape, n.Attrs.Int("group", 1)
	takes, gives := w[1]*groups, w[0]
	if n.Op == "ConvTranspose" {
		takes, gives = gives, takes
	}
	if groups < 1 || groups > w[0] || w[1] == 0 || w[0]%groups != 0 || takes != x[1] {
		rejectf("a weight of shape %v in %d groups does not suit an input of shape %v", w, groups, x)
	}
	needShape(n.Input(BiasInput), "the bias", gives)
	setOutput(n, 0, commonType(tensor.IsFloat, n.Inputs...), imageShape(n, spans, gives))
}

func inferPool(n *graph.Node) {
	shape := imageShape(n, Spans(n), n.Inputs[0].Shape[1])
	setOutput(n, 0, commonType(tensor.IsNumber, n.Inputs[0]), shape)
	setOutput(n, 1, tensor.Int64, shape)
}
