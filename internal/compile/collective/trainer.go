// Package collective makes a step of training one that several ranks take together, each on its part of a batch.
//
// After the forward pass the ranks vote: each says that it has all its memory and a finite loss. During the backward
// pass they send their gradients in buckets. Each rank receives one shard of every gradient, averages it, updates that
// shard of the parameter, and sends the result to the others. So it needs optimizer state for its shards only, and
// all ranks end with the same bits, since each element is computed once.
//
// [Nodes.Add] adds all this to a graph, and a [Trainer] holds what those nodes share while a step runs.
package collective

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/ebb/ebb/internal/ir/op"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/sys/ranks"
	"github.com/ebb/ebb/mem"
)

// ErrReplan means that the ranks' plans did not fit together. Nothing has changed, and the step should be
// taken again with the trainer's new terms.
var ErrReplan = errors.New("the ranks must plan the step again")

// errorKinds are those that a caller can test for, whichever rank had the error.
var errorKinds = []error{op.ErrNotFinite, mem.ErrTooLarge, mem.ErrBusy, mem.ErrClosed, context.Canceled, context.DeadlineExceeded}

const stepTopic = "taking a step"

// Terms are what a plan needs to know of the group. Ranks plan alone, for batches whose shapes may differ,
// and change the terms only when a vote shows that their plans do not fit together.
type Terms struct {
	Trainer *Trainer
	// SparseRows is the most rows of a sparse gradient that a rank has been seen to send.
	SparseRows int
	// Plain sends all gradients dense, in the reverse order of the parameters' list. It is for ranks whose graphs differ.
	Plain bool
	// LateRelease keeps all buffers until the backward pass has ended, to measure what releasing them first buys.
	LateRelease bool
}

// Trainer is one rank's side of the steps on one set of parameters. It takes one step at a time.
type Trainer struct {
	// ID tells trainers apart in the key of a plan.
	ID uint64
	// Checked is for the caller, to note that the ranks have compared their parameters.
	Checked bool

	group *ranks.Group
	terms Terms
	step
}

// A step is the state of the step that is running.
type step struct {
	own     ballot
	meeting *ranks.Meeting // set once this rank has voted
	shares  []float64      // by rank, its fraction of the batch's weight
	loss    float64

	reducing  map[int]*ranks.Exchange // by bucket
	gathering []*ranks.Exchange
	squares   []float64 // by parameter, the sum of squares of this rank's shard of its gradient
}

// A ballot is what a rank says in a vote, unless it has failed.
type ballot struct {
	Weight, Loss float64
	// Settings and Buckets are digests, of the optimizer's settings and of what is sent in which order.
	Settings, Buckets uint64
	// Rows is the most rows of a sparse gradient that it will send, and Room the most that it can receive.
	Rows, Room int64
	// Table is the rows of the smallest table that every rank updates whole, or 0.
	Table int64
}

var lastID atomic.Uint64

// NewTrainer returns a trainer for a group of several ranks.
func NewTrainer(group *ranks.Group, lateRelease bool) *Trainer {
	t := &Trainer{ID: lastID.Add(1), group: group}
	t.terms = Terms{Trainer: t, LateRelease: lateRelease}
	return t
}

// Terms returns the terms for the next plan.
func (t *Trainer) Terms() Terms { return t.terms }

// ShardLen returns how many elements of a parameter this rank holds optimizer state for.
func (t *Trainer) ShardLen(shape tensor.Shape) int {
	first, end := t.group.Shard(shape, t.group.Rank())
	return end - first
}

// Refuse tells the other ranks that this one cannot take the step, unless they know.
func Refuse(group *ranks.Group, err error) error { return group.Agree(stepTopic, err, errorKinds...) }

// Begin comes before each run of a plan, and End after it. The weight is how much this rank's part of the batch counts.
func (t *Trainer) Begin(weight float64, settings uint64) {
	t.step = step{own: ballot{Weight: weight, Settings: settings}, reducing: map[int]*ranks.Exchange{}}
}

// Abandon comes before a run frees its memory. If the run has failed midway, it stops the transfers that use that memory.
func (t *Trainer) Abandon() {
	if len(t.reducing)+len(t.gathering) > 0 {
		_ = t.group.Break(fmt.Errorf("rank %d failed in the middle of a step", t.group.Rank())) // End returns it
	}
}

// End takes the error of a run, and returns that of the step. Afterwards the other ranks know of it, or will.
func (t *Trainer) End(err error) error {
	failure, told := errors.AsType[*ranks.Failure](err)
	switch {
	case err == nil, errors.Is(err, ErrReplan):
		return err
	case errors.Is(err, ranks.ErrBroken):
		return err
	case told:
		return failure
	case t.meeting == nil:
		return Refuse(t.group, err)
	}
	return errors.Join(err, t.group.Break(fmt.Errorf("rank %d failed after all had agreed to take a step", t.group.Rank())))
}

// Loss returns the mean loss of the whole batch, once a step has ended.
func (t *Trainer) Loss() float32 { return float32(t.loss) }

// startVote sends the ballot, with the fields that the plan decides taken from planned.
func (t *Trainer) startVote(loss []byte, planned ballot) error {
	own := &t.own
	own.Buckets, own.Room, own.Table = planned.Buckets, planned.Room, planned.Table
	var failure error
	if own.Weight > 0 {
		own.Rows = planned.Rows
		if loss != nil {
			own.Loss = float64(floats(loss)[0])
		}
		if math.IsNaN(own.Loss) || math.IsInf(own.Loss, 0) {
			failure = op.NotFinite(float32(own.Loss))
		}
	}
	payload, err := binary.Append(nil, binary.LittleEndian, own)
	if err != nil {
		return err
	}
	t.meeting = t.group.StartMeeting(stepTopic, payload, failure, errorKinds...)
	return nil
}

// countVotes waits for the ballots. All ranks see the same ones, so they all reach the same result.
func (t *Trainer) countVotes() error {
	payloads, err := t.meeting.Wait()
	if err != nil {
		return err
	}
	ballots := make([]ballot, len(payloads))
	total, rows, room := 0.0, int64(0), int64(math.MaxInt64)
	for rank, payload := range payloads {
		b := &ballots[rank]
		if _, err := binary.Decode(payload, binary.LittleEndian, b); err != nil {
			return err
		}
		if b.Settings != ballots[0].Settings {
			return ranks.Shared(fmt.Errorf("ranks 0 and %d differ in their parameters' shapes, their optimizers' settings or their counts of steps", rank))
		}
		total, rows, room = total+b.Weight, max(rows, b.Rows), min(room, b.Room)
	}
	switch {
	case total == 0:
		return ranks.Shared(errors.New("no rank has any examples in this batch"))
	case slices.ContainsFunc(ballots, func(b ballot) bool { return b.Buckets != ballots[0].Buckets }):
		if t.terms.Plain {
			return ranks.Shared(errors.New("the ranks disagree on how to send gradients: all must run the same program"))
		}
		t.terms.Plain = true
		return ErrReplan
	case rows > room || t.worthSharding(int(rows), int(t.own.Table)):
		t.terms.SparseRows = max(t.terms.SparseRows, int(rows))
		return ErrReplan
	}
	for _, b := range ballots {
		t.shares = append(t.shares, b.Weight/total)
		t.loss += b.Loss * (b.Weight / total)
	}
	return nil
}

// Average replaces a tensor that a step has assigned, such as running statistics, by its weighted mean over the ranks.
// One that is not float32 gets the value of the first rank that had examples.
func (t *Trainer) Average(dtype tensor.DType, data []byte) error {
	const allPiecesBytes = 512 << 10
	size := t.group.Size()
	for piece := range slices.Chunk(data, max(allPiecesBytes/size&^7, 8)) {
		pieces := make([][]byte, size)
		pieces[t.group.Rank()] = piece
		var send, receive []ranks.Message
		for peer := range t.group.Peers {
			pieces[peer] = tensor.Aligned(len(piece))
			send, receive = append(send, ranks.Message{Peer: peer, Data: piece}), append(receive, ranks.Message{Peer: peer, Data: pieces[peer]})
		}
		if err := t.group.Start(send, receive).Wait(); err != nil {
			return err
		}
		if dtype != tensor.Float32 {
			copy(piece, pieces[slices.IndexFunc(t.shares, func(share float64) bool { return share > 0 })])
			continue
		}
		for i := range floats(piece) {
			mean := 0.0
			for rank, share := range t.shares {
				if share > 0 {
					mean += float64(share * float64(floats(pieces[rank])[i])) // the conversion forbids a fused multiply-add, which only some ranks might have
				}
			}
			floats(piece)[i] = float32(mean)
		}
	}
	return nil
}

func floats(data []byte) []float32 { return tensor.As[float32](data) }
