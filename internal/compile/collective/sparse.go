package collective

import (
	"slices"
	"sort"

	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/ranks"
)

// A sparseTransfer sends the gradient of an embedding table as entries, each an int32 row number and then that
// row's gradient. A rank's entries are sorted by row, and name no row twice.
//
// With optimizer state, a rank gets the entries for its shard. Without any, only the rows in the batch change,
// so it gets all entries and updates the whole table, which spares sending the table afterwards.
// That stops paying once there are many ranks.
type sparseTransfer struct {
	*Trainer
	bucket, index    int
	table            tensor.Shape
	cols             int
	indexType        tensor.DType
	sharded, clipped bool

	entries int // in the outbox, while a step runs
}

// worthSharding reports whether sending some rows to every rank is more than sending them once, and then the table.
func (t *Trainer) worthSharding(rows, tableRows int) bool {
	return (t.group.Size()-2)*min(rows, tableRows) > tableRows
}

func (n *Nodes) shardsTable(table tensor.Shape) bool {
	return n.HasState || n.Trainer.worthSharding(n.SparseRows, table[0])
}

// startSparse is like startDense, for a bucket with a sparse gradient.
func (n *Nodes) startSparse(b *bucket) func() []shard {
	p := b.parameters[0]
	rows, indices := sparseGradient(p.Gradient)
	s := &sparseTransfer{
		Trainer: n.Trainer, bucket: b.index, index: p.index, table: p.Value.Shape, cols: rows.Shape[1],
		indexType: indices.Type, sharded: n.shardsTable(p.Value.Shape), clipped: n.NormLimit != nil,
	}
	first, end := s.rowsOf(s.group.Rank())
	count := indices.Shape.Len()
	buffers := n.add(op.SparseReduceStart, op.Collective{Run: s.start, Finish: s.finish(b.index), Outputs: []tensor.Dense{
		array(tensor.Float32, min(count, s.table[0]), 1+s.cols),
		array(tensor.Float32, s.group.Size()-1, min(n.room, end-first), 1+s.cols),
		array(tensor.Int64, count),
	}}, rows, indices)[:2]
	n.buffers = append(n.buffers, buffers...)

	return func() []shard {
		most := min(s.group.Size()*n.room, end-first)
		mean := n.add(op.SparseReduceWait, op.Collective{Run: s.wait, Outputs: []tensor.Dense{array(tensor.Float32, most, s.cols), array(tensor.Int32, most)}}, buffers...)
		return []shard{{Parameter: p, first: first * s.cols, count: (end - first) * s.cols, gradient: mean[0], rows: mean[1], whole: !s.sharded}}
	}
}

// rowsOf returns the rows that a rank updates.
func (s *sparseTransfer) rowsOf(rank int) (first, end int) {
	if !s.sharded {
		return 0, s.table[0]
	}
	first, end = s.group.Shard(s.table, rank)
	return first / s.cols, end / s.cols
}

func (s *sparseTransfer) entryBytes() int { return 4 * (1 + s.cols) }

func rowOf(entry []byte) int { return int(tensor.As[int32](entry[:4])[0]) }

// entriesFor returns the part of the outbox that a rank needs.
func (s *sparseTransfer) entriesFor(outbox []byte, rank int) []byte {
	find := func(row int) int {
		return s.entryBytes() * sort.Search(s.entries, func(i int) bool { return rowOf(outbox[i*s.entryBytes():]) >= row })
	}
	first, end := s.rowsOf(rank)
	return outbox[find(first):find(end)]
}

// fillOutbox adds up the gradients of each row, in the order of the batch. It sorts keys that hold a row and a position.
func (s *sparseTransfer) fillOutbox(outbox []byte, gradients []float32, indices []byte, keys []int64) {
	tensor.Convert(tensor.Int64, tensor.Raw(keys), s.indexType, indices)
	rows := int64(s.table[0])
	for i, index := range keys {
		keys[i] = (index+rows)%rows<<32 | int64(i) // the forward pass has checked the indices
	}
	slices.Sort(keys)
	var sum []float32
	for i, key := range keys {
		if i == 0 || key>>32 != keys[i-1]>>32 {
			entry := outbox[s.entries*s.entryBytes():][:s.entryBytes()]
			tensor.As[int32](entry)[0], sum = int32(key>>32), floats(entry)[1:]
			clear(sum)
			s.entries++
		}
		addScaled(sum, gradients[int(uint32(key))*s.cols:], 1)
	}
}

func (s *sparseTransfer) start(in, out [][]byte) error {
	outbox, inbox := out[0], out[1]
	s.entries = 0
	if s.shares[s.group.Rank()] > 0 {
		s.fillOutbox(outbox, floats(in[0]), in[1], tensor.As[int64](out[2]))
	}
	var send, receive []ranks.Message
	for peer := range s.group.Peers {
		send = append(send, ranks.Message{Peer: peer, Data: s.entriesFor(outbox, peer)})
		receive = append(receive, ranks.Message{Peer: peer, Data: s.roomFor(inbox, peer)})
	}
	s.reducing[s.bucket] = s.group.Start(send, receive)
	return nil
}

func (s *sparseTransfer) roomFor(inbox []byte, peer int) []byte {
	size := len(inbox) / (s.group.Size() - 1)
	return inbox[slot(s.group, peer)*size:][:size]
}

// wait merges the ranks' entries into their weighted mean, with rows counted from the first that this rank updates.
func (s *sparseTransfer) wait(in, out [][]byte) error {
	received, err := s.received(s.bucket)
	if err != nil {
		return err
	}
	lists := make([][]byte, s.group.Size())
	lists[s.group.Rank()] = s.entriesFor(in[0], s.group.Rank())
	for _, m := range received {
		lists[m.Peer] = s.roomFor(in[1], m.Peer)[:len(m.Data)] // on a GPU, m.Data was an earlier copy
	}
	means, rows, count := floats(out[0]), tensor.As[int32](out[1]), 0
	clear(means)
	first, end := s.rowsOf(s.group.Rank())
	for row := lowestRow(lists, end); row < end; row = lowestRow(lists, end) {
		for rank, list := range lists {
			if len(list) > 0 && rowOf(list) == row {
				addScaled(means[count*s.cols:][:s.cols], floats(list)[1:], float32(s.shares[rank]))
				lists[rank] = list[s.entryBytes():]
			}
		}
		rows[count] = int32(row - first)
		count++
	}
	// The spare rows add zeros to one that is updated anyway, so that their number cannot change a bit.
	last := int32(0)
	if count > 0 {
		last = rows[count-1]
	}
	for i := count; i < len(rows); i++ {
		rows[i] = last
	}
	if s.clipped && (s.sharded || s.group.Rank() == 0) {
		s.squares[s.index] = sumOfSquares(means[:count*s.cols])
	}
	return nil
}

// lowestRow returns the lowest row at the head of any list, or none if all are empty.
func lowestRow(lists [][]byte, none int) int {
	lowest := none
	for _, list := range lists {
		if len(list) > 0 {
			lowest = min(lowest, rowOf(list))
		}
	}
	return lowest
}
