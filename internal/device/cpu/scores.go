package cpu

import (
	"math"
	"slices"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() {
	register(func(b *binder) {
		if b.Node.Inputs[0].Type == tensor.Float64 {
			bindScores[float64](b)
		} else {
			bindScores[float32](b)
		}
	}, "Scores")
}

func bindScores[F float32 | float64](b *binder) {
	b.rowMajor(0)
	s, rows, count := graph.Get(b.Node.Attrs, "scoring", op.Scoring{}), b.Node.Inputs[0].Shape[0], b.Node.Inputs[0].Shape[1]
	width, longest := b.width(32*rows*count), max(count, s.Width)
	scratch := b.reserve(2*(longest+s.Pairwise*(s.Pairwise+2)), width)
	b.ranges(rows, width, func(c *target.Call, first, end, slot int) {
		in, out, buffer := tensor.As[F](c.In[0]), tensor.As[F](c.Out[0]), tensor.As[float64](scratch.bytes(c, slot))
		for row := first; row < end; row++ {
			for i, x := range in[row*count:][:count] {
				if s.Divisor != 0 {
					x /= F(s.Divisor)
				}
				if i < len(s.Base) && (!s.BaseNeedsVote || !isUnvoted(float64(x))) {
					x += F(s.Base[i])
				}
				buffer[i] = float64(x)
			}
			label := pickLabel(&s, buffer[:count], buffer[longest:])
			if len(c.Out) > 1 {
				tensor.As[int](c.Out[1])[row] = label
			}
			if len(s.ProbA) > 0 {
				coupleProbabilities(&s, buffer[:longest], buffer[longest:])
			}
			transformScores(&s, buffer[:s.Width])
			for i, x := range buffer[:s.Width] {
				if x == 0 {
					x = 0 // without a sign
				}
				out[row*s.Width+i] = F(x)
			}
		}
	})
}

func pickLabel(s *op.Scoring, scores, scratch []float64) int {
	if s.Decider >= 0 {
		return int(oneIf(scores[s.Decider] > s.Threshold))
	}
	if s.Pairwise > 0 {
		scores = countWins(scores, scratch[:s.Pairwise])
	}
	best := -1
	for i, x := range scores {
		if (!s.LabelNeedsVote || !isUnvoted(x)) && (best < 0 || x > scores[best]) {
			best = i
		}
	}
	return max(best, 0)
}

// transformScores applies the post transform in place. It follows ONNX Runtime, which applies only PROBIT to a
// single score and to a probability that stands for two classes, and only LOGISTIC besides to such a margin.
func transformScores(s *op.Scoring, scores []float64) {
	switch s.Second {
	case "1-s":
		scores[0], scores[1] = 1-scores[0], scores[0]
	case "-s":
		scores[0], scores[1] = -scores[0], scores[0]
	}
	switch {
	case s.Transform == "PROBIT":
		for i, x := range scores {
			scores[i] = probit(x)
		}
	case s.Transform == "NONE" || len(scores) == 1 || s.Second == "1-s":
	case s.Transform == "LOGISTIC":
		for i, x := range scores {
			scores[i] = 1 / (1 + math.Exp(-x))
		}
	case s.Second == "":
		highest, total := slices.Max(scores), 0.0
		for i, x := range scores {
			scores[i] = math.Exp(x - highest)
			if s.Transform == "SOFTMAX_ZERO" && math.Abs(x) <= 1e-7 {
				scores[i] = 0
			}
			total += scores[i]
		}
		for i := range scores {
			scores[i] /= total
		}
	}
}

// probit uses Winitzki's approximation of the inverse error function, because ONNX Runtime and ONNX's reference both do.
func probit(p float64) float64 {
	const a = 0.147
	x := 2*p - 1
	logarithm := math.Log((1 - x) * (1 + x))
	middle := 2/(math.Pi*a) + logarithm/2
	return math.Copysign(math.Sqrt(2*(math.Sqrt(middle*middle-logarithm/a)-middle)), x)
}
