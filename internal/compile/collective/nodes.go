package collective

import (
	"math"
	"slices"

	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/ranks"
)

// A bucket is waited for once this many later ones have been sent, so it travels while their gradients are computed.
const bucketsAhead = 1

// Nodes describes the nodes that take a step's gradients to its parameters.
type Nodes struct {
	Terms
	Parameters []Parameter
	// Loss is nil if the gradients are given. NormLimit is nil unless their norm is clipped.
	Loss, NormLimit *graph.Value
	// HasState means that the optimizer keeps state.
	HasState bool

	builder op.Builder
	room    int            // for the rows of another rank's sparse gradient
	buffers []*graph.Value // of all the transfers
}

// A shard is this rank's part of a parameter, with the mean of all ranks' gradients for it.
type shard struct {
	Parameter
	first, count   int
	gradient, rows *graph.Value
	// whole means that every rank updates all of the parameter, so that there is nothing to send afterwards.
	whole bool
}

// Add appends the nodes to a graph that has its gradients. They may run earlier, but must stay in their order,
// which is the same on all ranks whatever their plans.
func (n Nodes) Add(b op.Builder, g *graph.Graph) {
	n.builder = b
	parameters := slices.Clone(n.Parameters)
	for i := range parameters {
		parameters[i].index = i
	}
	slices.Reverse(parameters)
	if !n.Plain {
		backwardOrder(g, parameters)
	}
	buckets := n.fillBuckets(parameters)
	n.addVote(buckets)

	waits, held := make([]func() []shard, len(buckets)), [][]shard(nil)
	for i := range len(buckets) + bucketsAhead {
		if i < len(buckets) && buckets[i].sparse {
			waits[i] = n.startSparse(buckets[i])
		} else if i < len(buckets) {
			waits[i] = n.startDense(buckets[i])
		}
		if i < bucketsAhead {
			continue
		}
		if shards := waits[i-bucketsAhead](); n.NormLimit == nil {
			n.addUpdates(shards, nil)
		} else {
			held = append(held, shards)
		}
	}
	if n.NormLimit != nil {
		scale := n.addNorm()
		for _, shards := range held {
			n.addUpdates(shards, scale)
		}
	}
	n.addLastWait()
}

// add appends a node. One without outputs gets a dummy, since the planner skips nodes that produce nothing.
func (n *Nodes) add(name string, c op.Collective, inputs ...*graph.Value) []*graph.Value {
	if len(c.Outputs) == 0 {
		c.Outputs = []tensor.Dense{{Type: tensor.Bool}}
	}
	return n.builder.AddMany(name, graph.Of("collective", &c), len(c.Outputs), inputs...)
}

func array(t tensor.DType, shape ...int) tensor.Dense { return tensor.Dense{Type: t, Shape: shape} }

func (n *Nodes) addVote(buckets []*bucket) {
	rows, room := n.sparseRows(buckets)
	n.room = room
	t, parameters, planned := n.Trainer, len(n.Parameters), ballot{Buckets: digest(buckets), Rows: int64(rows), Room: int64(room)}
	for _, b := range buckets {
		if table := b.parameters[0].Value.Shape; b.sparse && !n.shardsTable(table) && (planned.Table == 0 || int64(table[0]) < planned.Table) {
			planned.Table = int64(table[0])
		}
	}
	n.add(op.VoteStart, op.Collective{Run: func(in, _ [][]byte) error {
		t.squares = make([]float64, parameters)
		return t.startVote(in[0], planned)
	}}, n.Loss)
	n.add(op.VoteWait, op.Collective{Run: func(_, _ [][]byte) error { return t.countVotes() }})
}

// finish returns a function that waits for a bucket's transfer.
func (t *Trainer) finish(bucket int) func() error {
	return func() error { return t.reducing[bucket].Wait() }
}

// received waits for a bucket's transfer, and returns what the other ranks sent.
func (t *Trainer) received(bucket int) ([]ranks.Message, error) {
	exchange := t.reducing[bucket]
	err := exchange.Wait()
	delete(t.reducing, bucket)
	return exchange.Received, err
}

// addNorm returns the factor that brings the norm of the whole gradient down to the limit.
func (n *Nodes) addNorm() *graph.Value {
	t := n.Trainer
	return n.add(op.AllReduceNorm, op.Collective{Outputs: []tensor.Dense{array(tensor.Float32, 1)}, Run: func(in, out [][]byte) error {
		total := []float64{0}
		for _, squares := range t.squares { // in the order of the parameters, so that the buckets do not affect the bits
			total[0] += squares
		}
		err := t.group.Sum(total)
		floats(out[0])[0] = float32(min(1, float64(floats(in[0])[0])/(math.Sqrt(total[0])+1e-6)))
		return err
	}}, n.NormLimit)[0]
}

func sumOfSquares(values []float32) (sum float64) {
	for _, x := range values {
		sum += float64(x) * float64(x)
	}
	return sum
}

// addUpdates updates this rank's shards, and starts to exchange them for the other ranks', straight into the parameters.
func (n *Nodes) addUpdates(shards []shard, scale *graph.Value) {
	var values []*graph.Value
	var shapes []tensor.Shape
	for _, s := range shards {
		if s.count > 0 {
			s.Update(s.gradient, s.rows, scale, s.first, s.count)
		}
		if !s.whole {
			values, shapes = append(values, s.Value), append(shapes, s.Value.Shape)
		}
	}
	if values == nil {
		return
	}
	t := n.Trainer
	n.add(op.AllGatherStart, op.Collective{Finish: t.finishGathering, Run: func(in, _ [][]byte) error {
		var send, receive []ranks.Message
		add := func(list []ranks.Message, peer, parameter, owner int) []ranks.Message {
			first, end := t.group.Shard(shapes[parameter], owner)
			if first == end {
				return list
			}
			return append(list, ranks.Message{Peer: peer, Data: in[parameter][4*first : 4*end]})
		}
		for peer := range t.group.Peers {
			for i := range shapes {
				send, receive = add(send, peer, i, t.group.Rank()), add(receive, peer, i, peer)
			}
		}
		t.gathering = append(t.gathering, t.group.Start(send, receive))
		return nil
	}}, values...)
}

func (t *Trainer) finishGathering() error {
	for _, exchange := range t.gathering {
		if err := exchange.Wait(); err != nil {
			return err
		}
	}
	t.gathering = nil
	return nil
}

func (n *Nodes) addLastWait() {
	var kept []*graph.Value
	if n.LateRelease {
		kept = n.buffers
	}
	t := n.Trainer
	n.add(op.AllGatherWait, op.Collective{Run: func(_, _ [][]byte) error { return t.finishGathering() }}, kept...)
}
