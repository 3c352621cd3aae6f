package collective

import (
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/ranks"
)

// A denseTransfer is the reduce-scatter of one bucket. Its outbox has a section for each rank, with that rank's
// shard of each gradient in turn. Its inbox has this rank's section from each of the others.
type denseTransfer struct {
	*Trainer
	bucket   int
	shapes   []tensor.Shape
	indices  []int // of the parameters
	sections []int // where each rank's section starts in the outbox, in bytes, and then the end
	clipped  bool
}

// startDense adds the node that sends a bucket, and returns a function that adds the node that waits for it.
func (n *Nodes) startDense(b *bucket) func() []shard {
	d := &denseTransfer{Trainer: n.Trainer, bucket: b.index, sections: []int{0}, clipped: n.NormLimit != nil}
	var gradients []*graph.Value
	for _, p := range b.parameters {
		gradients, d.shapes, d.indices = append(gradients, p.Gradient), append(d.shapes, p.Value.Shape), append(d.indices, p.index)
	}
	at := 0
	for rank := range d.group.Size() {
		for _, shape := range d.shapes {
			first, end := d.group.Shard(shape, rank)
			at += 4 * (end - first)
		}
		d.sections = append(d.sections, at)
	}
	own := d.group.Rank()
	outbox, alone := array(tensor.Float32, at/4), len(gradients) == 1
	if alone { // a single gradient is in the outbox's order already, so a large one need not be copied
		outbox.Shape = gradients[0].Shape
	}
	inbox := array(tensor.Float32, d.group.Size()-1, (d.sections[own+1]-d.sections[own])/4)
	buffers := n.add(op.ReduceScatterStart, op.Collective{Outputs: []tensor.Dense{outbox, inbox}, Overwrites: alone, Run: d.start, Finish: d.finish(b.index)}, gradients...)
	n.buffers = append(n.buffers, buffers...)

	return func() (shards []shard) {
		outputs := []tensor.Dense{{Type: tensor.Bool}} // since all the shards may be empty
		for _, p := range b.parameters {
			first, end := d.group.Shard(p.Value.Shape, own)
			shards, outputs = append(shards, shard{Parameter: p, first: first, count: end - first}), append(outputs, array(tensor.Float32, end-first))
		}
		for i, mean := range n.add(op.ReduceScatterWait, op.Collective{Outputs: outputs, Run: d.wait}, buffers...)[1:] {
			shards[i].gradient = mean
		}
		return shards
	}
}

func (d *denseTransfer) section(outbox []byte, rank int) []byte {
	return outbox[d.sections[rank]:d.sections[rank+1]]
}

// sent returns the section for this rank that a rank has filled.
func (d *denseTransfer) sent(outbox, inbox []byte, rank int) []byte {
	own := d.section(outbox, d.group.Rank())
	if rank == d.group.Rank() {
		return own
	}
	return inbox[slot(d.group, rank)*len(own):][:len(own)]
}

// slot numbers the other ranks from 0.
func slot(g *ranks.Group, peer int) int { return (peer - g.Rank() - 1 + g.Size()) % g.Size() }

func (d *denseTransfer) start(gradients, out [][]byte) error {
	outbox, inbox := out[0], out[1]
	if &outbox[0] != &gradients[0][0] {
		rest := outbox
		for rank := range d.group.Size() {
			for i, shape := range d.shapes {
				first, end := d.group.Shard(shape, rank)
				rest = rest[copy(rest, gradients[i][4*first:4*end]):]
			}
		}
	}
	var send, receive []ranks.Message
	for peer := range d.group.Peers {
		if d.shares[d.group.Rank()] > 0 {
			send = append(send, ranks.Message{Peer: peer, Data: d.section(outbox, peer)})
		}
		if d.shares[peer] > 0 {
			receive = append(receive, ranks.Message{Peer: peer, Data: d.sent(outbox, inbox, peer)})
		}
	}
	d.reducing[d.bucket] = d.group.Start(send, receive)
	return nil
}

// wait averages what the ranks have sent. It adds in the order of the ranks, and not of arrival, so runs repeat exactly.
func (d *denseTransfer) wait(in, out [][]byte) error {
	if _, err := d.received(d.bucket); err != nil {
		return err
	}
	const block = 2 << 10 // elements, which stay in the cache for all the ranks
	offset := 0
	for i, data := range out[1:] {
		mean := floats(data)
		for at := 0; at < len(mean); at += block {
			sum := mean[at:min(at+block, len(mean))]
			clear(sum)
			for rank, share := range d.shares {
				if share > 0 {
					addScaled(sum, floats(d.sent(in[0], in[1], rank))[offset+at:], float32(share))
				}
			}
		}
		offset += len(mean)
		if d.clipped {
			d.squares[d.indices[i]] = sumOfSquares(mean)
		}
	}
	return nil
}

func addScaled(sum, x []float32, factor float32) {
	for i, value := range x[:len(sum)] {
		sum[i] += float32(factor * value) // the conversion forbids a fused multiply-add, which only some ranks might have
	}
}
