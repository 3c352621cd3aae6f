package schema

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

// These bound the memory of one matcher to about a MiB.
const (
	maxStacks       = 1 << 14 // in one state, counting those passed on the way to it
	maxCachedStates = 256
	maxCachedFrames = 1 << 13
)

var errAmbiguous = errors.New("the JSON schema has too many alternatives that start alike")

// A frame is the top of a stack of rules that remain to be matched. Equal stacks are one frame,
// and the empty stack, which stands for a complete text, is frame 0.
type frame struct {
	rule  *rule
	done  int32 // parts of a sequence, or repetitions, that are matched already
	below int32
}

// A state is every way of reading the text so far: stacks that have a byte rule on top, or are empty.
type state struct {
	stacks []int32
	next   *[256]uint16 // states by the next byte; 0 until it is known
}

const rejected = 1 // the state with no stacks

// A Matcher follows one text through a grammar. It builds a deterministic automaton as it goes,
// so that trying a whole vocabulary costs a table lookup for each byte.
type Matcher struct {
	frames   []frame
	frameIDs map[frame]int32
	states   []state
	stateIDs map[string]int
	current  int
	err      error
}

// Start returns a matcher at the start of a text.
func (g *Grammar) Start() *Matcher {
	m := &Matcher{}
	m.reset()
	m.current = m.stateOf([]int32{m.push(g.root, 0, 0)})
	return m
}

func (m *Matcher) reset() {
	m.frames, m.frameIDs = make([]frame, 1), map[frame]int32{}
	m.states, m.stateIDs = make([]state, rejected+1), map[string]int{"": rejected}
}

// Allows reports whether a token's bytes can come next. A token with no bytes cannot.
func (m *Matcher) Allows(token []byte) bool { return len(token) > 0 && m.after(token) != rejected }

// Accept adds a token's bytes to the text.
func (m *Matcher) Accept(token []byte) error {
	next := m.after(token)
	if m.err != nil {
		return m.err
	}
	if next == rejected {
		return fmt.Errorf("the JSON schema does not allow %q here", token)
	}
	m.current = next
	return nil
}

// Complete reports whether the text so far satisfies the schema.
func (m *Matcher) Complete() bool { return slices.Contains(m.states[m.current].stacks, 0) }

// Finished reports whether the text is complete and nothing can follow it.
func (m *Matcher) Finished() bool { return m.Complete() && len(m.states[m.current].stacks) == 1 }

func (m *Matcher) after(token []byte) int {
	at := m.current
	for i, b := range token {
		if table := m.states[at].next; table != nil && table[b] != 0 {
			at = int(table[b])
		} else {
			return m.learn(token, i, at)
		}
		if at == rejected {
			break
		}
	}
	return at
}

// learn goes on from a byte of a token whose transition is not known yet.
func (m *Matcher) learn(token []byte, from, at int) int {
	if len(m.states) > maxCachedStates || len(m.frames) > maxCachedFrames+4*len(m.states[m.current].stacks) {
		m.forget()
		from, at = 0, m.current
	}
	for _, b := range token[from:] {
		if at == rejected {
			break
		}
		if m.states[at].next == nil {
			m.states[at].next = new([256]uint16)
		}
		table := m.states[at].next
		if table[b] != 0 {
			at = int(table[b])
			continue
		}
		var rest []int32
		for _, id := range m.states[at].stacks {
			if top := m.frames[id]; id != 0 && top.rule.low <= int(b) && int(b) <= top.rule.high {
				rest = append(rest, top.below)
			}
		}
		at = m.stateOf(rest)
		if at == int(uint16(at)) {
			table[b] = uint16(at)
		}
	}
	return at
}

// forget drops all but the current state.
func (m *Matcher) forget() {
	old, stacks := m.frames, m.states[m.current].stacks
	m.reset()
	renamed := map[int32]int32{0: 0}
	var keep func(id int32) int32
	keep = func(id int32) int32 {
		if _, known := renamed[id]; !known {
			renamed[id] = m.push(old[id].rule, old[id].done, keep(old[id].below))
		}
		return renamed[id]
	}
	for i, id := range stacks {
		stacks[i] = keep(id)
	}
	m.current = m.stateOf(stacks)
}

func (m *Matcher) push(r *rule, done, below int32) int32 {
	f := frame{r, done, below}
	id, known := m.frameIDs[f]
	if !known {
		id = int32(len(m.frames))
		m.frames, m.frameIDs[f] = append(m.frames, f), id
	}
	return id
}

// stateOf expands stacks until each has a byte rule on top, and returns the state that they make.
func (m *Matcher) stateOf(pending []int32) int {
	var stacks []int32
	seen := map[int32]bool{}
	for len(pending) > 0 {
		id := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if seen[id] {
			continue
		}
		seen[id] = true
		if len(seen) > maxStacks {
			m.err = errAmbiguous
			return rejected
		}
		if id == 0 || m.frames[id].rule.kind == oneByte {
			stacks = append(stacks, id)
		} else {
			pending = m.expand(pending, m.frames[id])
		}
	}
	slices.Sort(stacks)
	var key []byte
	for _, id := range stacks {
		key = binary.AppendUvarint(key, uint64(id))
	}
	at, known := m.stateIDs[string(key)]
	if !known {
		at = len(m.states)
		m.states, m.stateIDs[string(key)] = append(m.states, state{stacks: stacks}), at
	}
	return at
}

// expand appends the stacks that result from entering or leaving the rule on top of one.
func (m *Matcher) expand(stacks []int32, top frame) []int32 {
	r, done := top.rule, int(top.done)
	if !r.satisfiable {
		return stacks
	}
	switch r.kind {
	case choice:
		for _, part := range r.parts {
			if part.satisfiable {
				stacks = append(stacks, m.push(part, 0, top.below))
			}
		}
	case sequence:
		if len(r.parts) == 0 {
			return append(stacks, top.below)
		}
		rest := top.below
		if done+1 < len(r.parts) {
			rest = m.push(r, top.done+1, rest)
		}
		stacks = append(stacks, m.push(r.parts[done], 0, rest))
	case repetition:
		if done >= r.low {
			stacks = append(stacks, top.below)
		}
		if done != r.high && r.parts[0].satisfiable {
			if r.high != unbounded || done < r.low { // otherwise the count no longer matters, and states can repeat
				done++
			}
			stacks = append(stacks, m.push(r.parts[0], 0, m.push(r, int32(done), top.below)))
		}
	}
	return stacks
}
