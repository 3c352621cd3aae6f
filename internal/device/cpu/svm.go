package cpu

import (
	"math"

	"github.com/ebb/ebb/internal/compile/target"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
)

func init() { register(bindSupportVectors, "SupportVectors") }

func bindSupportVectors(b *binder) {
	b.rowMajor(0, 1, 2)
	m, rows := graph.Get(b.Node.Attrs, "svm", op.SVM{}), b.Node.Inputs[0].Shape[0]
	count, features := b.Node.Inputs[1].Shape[0], b.Node.Inputs[1].Shape[1]
	width := min(b.width(rows*count*(features+16)), max(rows, 1))
	scratch := b.reserve(2*count, width)
	b.ranges(rows, width, func(c *target.Call, first, end, slot int) {
		x, vectors, coefficients := floats(c.In[0]), floats(c.In[1]), floats(c.In[2])
		similarities := tensor.As[float64](scratch.bytes(c, slot))
		weighted := func(coefficientRow, from, to int) (total float64) {
			for i := from; i < to; i++ {
				total += float64(coefficients[coefficientRow*count+i]) * similarities[i]
			}
			return total
		}
		for row := first; row < end; row++ {
			for i := range count {
				similarities[i] = similarity(&m, x[row*features:][:features], vectors[i*features:][:features])
			}
			out, pair := floats(c.Out[0])[row*len(m.Rho):], 0
			if m.Starts == nil {
				out[0] = float32(weighted(0, 0, count) + float64(m.Rho[0]))
			}
			// A vector has a coefficient for each class but its own.
			for i := range len(m.Starts) - 1 {
				for j := i + 1; j < len(m.Starts)-1; j++ {
					out[pair] = float32(weighted(j-1, m.Starts[i], m.Starts[i+1]) + weighted(i, m.Starts[j], m.Starts[j+1]) + float64(m.Rho[pair]))
					pair++
				}
			}
		}
	})
}

// similarity is the machine's kernel function.
func similarity(m *op.SVM, x, vector []float32) float64 {
	total := 0.0
	if m.Kernel == "RBF" {
		for i, v := range vector {
			difference := float64(x[i] - v)
			total += difference * difference
		}
		return math.Exp(-m.Gamma * total)
	}
	for i, v := range vector {
		total += float64(x[i]) * float64(v)
	}
	switch m.Kernel {
	case "POLY":
		return math.Pow(m.Gamma*total+m.Coef0, m.Degree)
	case "SIGMOID":
		return math.Tanh(m.Gamma*total + m.Coef0)
	}
	return total
}

// countWins counts how many of its pairs each class wins.
func countWins(scores, wins []float64) []float64 {
	clear(wins)
	for i := range wins {
		for j := i + 1; j < len(wins); j++ {
			if scores[0] > 0 {
				wins[i]++
			} else {
				wins[j]++
			}
			scores = scores[1:]
		}
	}
	return wins
}

// coupleProbabilities replaces the scores of pairs by the probabilities of classes. It is the second method of
// "Probability estimates for multi-class classification by pairwise coupling" (JMLR, 2004), which minimises pᵀQp
// one coordinate at a time. It stops where LIBSVM does, since the result depends on that.
func coupleProbabilities(s *op.Scoring, scores, scratch []float64) {
	const floor, maxSweeps, tolerance = 1e-7, 100, 0.005
	n, pair := s.Pairwise, 0
	q, gradient := scratch[:n*n], scratch[n*n:][:n]
	clear(q)
	for i := range n {
		for j := i + 1; j < n; j++ {
			wins := min(max(1/(1+math.Exp(scores[pair]*float64(s.ProbA[pair])+float64(s.ProbB[pair]))), floor), 1-floor)
			q[i*n+i] += (1 - wins) * (1 - wins)
			q[j*n+j] += wins * wins
			q[i*n+j], q[j*n+i] = -wins*(1-wins), -wins*(1-wins)
			pair++
		}
	}
	p := scores[:n]
	for i := range p {
		p[i] = 1 / float64(n)
	}
	for range maxSweeps {
		objective, worst := 0.0, 0.0
		for i := range n {
			gradient[i] = 0
			for j := range n {
				gradient[i] += q[i*n+j] * p[j]
			}
			objective += p[i] * gradient[i]
		}
		for _, g := range gradient {
			worst = max(worst, math.Abs(g-objective))
		}
		if worst < tolerance/float64(n) {
			return
		}
		for i := range n {
			step := (objective - gradient[i]) / q[i*n+i]
			scale := 1 / (1 + step)
			objective = (objective + step*(step*q[i*n+i]+2*gradient[i])) * scale * scale
			p[i] += step
			for j := range n {
				gradient[j], p[j] = (gradient[j]+step*q[i*n+j])*scale, p[j]*scale
			}
		}
	}
}
