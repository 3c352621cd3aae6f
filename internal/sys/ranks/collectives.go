package ranks

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
)

// Sum replaces each value by its sum over the ranks. All add in the order of the ranks, and get the same bits.
func (g *Group) Sum(values []float64) error {
	if g.Size() == 1 {
		return nil
	}
	for part := range slices.Chunk(values, MaxPayload/8) {
		var payload []byte
		for _, x := range part {
			payload = binary.LittleEndian.AppendUint64(payload, math.Float64bits(x))
		}
		payloads, err := g.StartMeeting(fmt.Sprintf("adding up %d numbers", len(values)), payload, nil).Wait()
		if err != nil {
			return err
		}
		clear(part)
		for _, payload := range payloads {
			for i := range part {
				part[i] += math.Float64frombits(binary.LittleEndian.Uint64(payload[8*i:]))
			}
		}
	}
	return nil
}

// Match fails on all ranks unless they have the same settings. The error names the first that differs.
func (g *Group) Match(settings map[string]string) error {
	if g.Size() == 1 {
		return nil
	}
	const maxShown = 400
	names := slices.Sorted(maps.Keys(settings))
	for i := 0; i <= len(names); i++ { // the extra round finds ranks that have more settings
		text := "nothing"
		if i < len(names) {
			text = names[i] + ": " + settings[names[i]]
		}
		digest := sha256.Sum256([]byte(text))
		payloads, err := g.StartMeeting("comparing settings", append(digest[:], text[:min(len(text), maxShown)]...), nil).Wait()
		if err != nil {
			return err
		}
		other := slices.IndexFunc(payloads, func(p []byte) bool { return !bytes.Equal(p, payloads[0]) })
		if other >= 0 {
			shown := func(rank int) string { return strings.ToValidUTF8(string(payloads[rank][sha256.Size:]), "") }
			return &Failure{error: fmt.Errorf("all ranks must have the same model, data and settings, but rank 0 has %q and rank %d has %q", shown(0), other, shown(other))}
		}
	}
	return nil
}

// A tensor with this many rows for each rank is divided between rows, so that no shard is much larger than another.
const minRowsPerShard = 16

// ShardsByRows reports whether each shard of a tensor is some of its rows.
func (g *Group) ShardsByRows(shape []int) bool {
	return len(shape) > 1 && shape[0] >= minRowsPerShard*g.Size()
}

// Shard returns the range of a row-major tensor's elements that a rank is in charge of. It may be empty.
func (g *Group) Shard(shape []int, rank int) (first, end int) {
	elements := 1
	for _, d := range shape {
		elements *= d
	}
	units, unit := elements, 1
	if g.ShardsByRows(shape) {
		units, unit = shape[0], elements/shape[0]
	}
	return units * rank / g.Size() * unit, units * (rank + 1) / g.Size() * unit
}

// WriteShards writes a whole float32 tensor to w on rank 0, from the shard that each rank holds.
// It passes through a small buffer, so no rank ever holds all of it. Only rank 0 hears of w's errors.
func (g *Group) WriteShards(w io.Writer, shape []int, shard []byte) error {
	const pieceBytes = 256 << 10
	if err := g.Agree("saving a checkpoint", nil); err != nil {
		return err
	}
	if g.Rank() != 0 {
		for piece := range slices.Chunk(shard, pieceBytes) {
			if err := g.Start([]Message{{0, piece}}, nil).Wait(); err != nil {
				return err
			}
		}
		return nil
	}
	_, writeErr := w.Write(shard)
	var buffer []byte
	for rank := 1; rank < g.Size(); rank++ {
		first, end := g.Shard(shape, rank)
		for left := 4 * (end - first); left > 0; left -= len(buffer) {
			buffer = slices.Grow(buffer[:0], min(left, pieceBytes))[:min(left, pieceBytes)]
			if err := g.Start(nil, []Message{{rank, buffer}}).Wait(); err != nil {
				return err
			}
			if writeErr == nil { // otherwise the rest is still received, so that the ranks stay in step
				_, writeErr = w.Write(buffer)
			}
		}
	}
	return writeErr
}
