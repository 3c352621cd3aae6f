package arch

import (
	"errors"
	"fmt"
	"math/bits"
)

// inputNames are the graph's inputs, all of them vectors of int32. The first three have an element for each row.
// Text i has rows [offsets[i], offsets[i+1]), and pooling leaves out the first skipped[i] of them.
var inputNames = []string{"ids", "positions", "types", "offsets", "skipped"}

const (
	minRows = 8
	// A batch has a place for one text in this many rows, so that its rows alone decide all of its shapes.
	rowsPerText = 4
)

// Text is the tokens of one text in a batch.
type Text struct {
	// Types is nil if they are all zero.
	IDs, Types []int32
	// Skipped is how many tokens at the start are left out of pooling.
	Skipped int
}

// Check fails if the model cannot run a text's tokens.
func (e *Encoder) Check(ids, types []int32) error {
	if len(ids) == 0 {
		return errors.New("it has no tokens")
	}
	for _, id := range ids {
		if size := e.Config.Vocabulary; id < 0 || size > 0 && int(id) >= size {
			return fmt.Errorf("the token %d is not among the %d that the model has", id, size)
		}
	}
	for _, t := range types {
		if e.typeCount > 1 && int(t) >= e.typeCount {
			return fmt.Errorf("the token type %d is not among the %d that the model has", t, e.typeCount)
		}
	}
	return nil
}

// Rows returns the size of the batch that holds that many texts, with that many tokens in all. Each size needs a
// plan, so there are only four between one power of two and the next.
func (e *Encoder) Rows(texts, tokens int) int {
	if e.Exact {
		return max(tokens, 1)
	}
	rows := max(tokens, texts*rowsPerText, minRows)
	step := max(1<<bits.Len(uint(rows-1))/8, minRows)
	rows = (rows + step - 1) / step * step
	if e.Alone && e.MaxTokens > 0 { // an exported graph gives positions to its padding too
		return min(rows, max(e.MaxTokens, tokens))
	}
	return rows
}

// Lengths returns the length of each of the graph's inputs, by name, for a batch of that many rows.
func (e *Encoder) Lengths(rows int) map[string]int {
	return inputLengths(rows, e.places(rows))
}

// places returns how many texts a batch of that many rows has a place for.
func (e *Encoder) places(rows int) int {
	if e.Alone {
		return 1
	}
	return rows / rowsPerText
}

func inputLengths(rows, texts int) map[string]int {
	return map[string]int{"ids": rows, "positions": rows, "types": rows, "offsets": texts + 1, "skipped": texts}
}

// Pack returns the elements of each of the graph's inputs, by name, for a batch of that many rows.
func (e *Encoder) Pack(texts []Text, rows int) map[string][]int32 {
	return e.pack(texts, rows, e.places(rows))
}

func (e *Encoder) pack(texts []Text, rows, places int) map[string][]int32 {
	in := map[string][]int32{}
	for name, length := range inputLengths(rows, places) {
		in[name] = make([]int32, length)
	}
	end, offsets := 0, in["offsets"]
	for i, t := range texts {
		copy(in["ids"][end:], t.IDs)
		if e.typeCount != 1 { // a tokenizer may mark the second text of a pair for a model that has only one type
			copy(in["types"][end:], t.Types)
		}
		e.numberPositions(in["positions"][end:], t.IDs)
		end += len(t.IDs)
		offsets[i+1], in["skipped"][i] = int32(end), int32(t.Skipped)
	}
	for i := len(texts) + 1; i < len(offsets); i++ {
		offsets[i] = int32(end)
	}
	return in
}

func (e *Encoder) numberPositions(positions, ids []int32) {
	padding, next := int32(-1), int32(0)
	if e.countsFromPadding {
		padding = int32(e.Config.Padding)
		next = padding + 1
	}
	for i, id := range ids {
		if id == padding {
			positions[i] = padding
		} else {
			positions[i] = next
			next++
		}
	}
}
