// Package schema keeps generated text within a JSON schema. It compiles the schema to a grammar
// over bytes, and a Matcher then says which tokens can continue the text.
//
// Every text of the grammar satisfies the schema, but not the reverse: properties come in the
// schema's order, undeclared ones are left out, and white space and digits are bounded.
package schema

import "slices"

// A Grammar is a compiled schema. It is safe for concurrent use.
type Grammar struct{ root *rule }

type ruleKind uint8

const (
	oneByte ruleKind = iota
	sequence
	choice
	repetition // of parts[0]
)

const unbounded = -1

// A rule describes a set of texts. Rules form cycles where the schema is recursive.
type rule struct {
	kind        ruleKind
	satisfiable bool // some text matches; set by markSatisfiable
	low, high   int  // the bounds of a byte or of a repetition
	parts       []*rule
}

func between(low, high byte) *rule { return &rule{kind: oneByte, low: int(low), high: int(high)} }

// all matches its parts one after another, and so the empty text if it has none.
func all(parts ...*rule) *rule { return &rule{kind: sequence, parts: parts} }

// either matches any one of its parts, and so no text if it has none.
func either(parts ...*rule) *rule { return &rule{kind: choice, parts: parts} }

func repeat(r *rule, low, high int) *rule {
	if high != unbounded && high < low {
		return either()
	}
	return &rule{kind: repetition, parts: []*rule{r}, low: low, high: high}
}

func optional(r *rule) *rule { return repeat(r, 0, 1) }

// singleBytes are shared by all grammars, so they are marked beforehand and never written.
var singleBytes = func() (rules [256]rule) {
	for b := range rules {
		rules[b] = rule{kind: oneByte, satisfiable: true, low: b, high: b}
	}
	return rules
}()

func literal(text string) *rule {
	r := all()
	for _, b := range []byte(text) {
		r.parts = append(r.parts, &singleBytes[b])
	}
	return r
}

// markSatisfiable marks the rules that match some text. A matcher enters no others,
// so whatever it has accepted can be completed.
func markSatisfiable(root *rule) {
	users, missing := map[*rule][]*rule{}, map[*rule]int{}
	var ready []*rule
	for queue := []*rule{root}; len(queue) > 0; queue = queue[1:] {
		r := queue[0]
		if _, seen := missing[r]; seen || r.satisfiable {
			continue
		}
		waiting := slices.DeleteFunc(slices.Clone(r.parts), func(part *rule) bool { return part.satisfiable })
		for _, part := range waiting {
			users[part] = append(users[part], r)
		}
		queue = append(queue, waiting...)
		switch {
		case r.kind == choice && len(waiting) == len(r.parts):
			missing[r] = 1
		case r.kind == sequence, r.kind == repetition && r.low > 0:
			missing[r] = len(waiting)
		default:
			missing[r] = 0
		}
		if missing[r] == 0 {
			ready = append(ready, r)
		}
	}
	for ; len(ready) > 0; ready = ready[1:] {
		ready[0].satisfiable = true
		for _, user := range users[ready[0]] {
			missing[user]--
			if missing[user] == 0 {
				ready = append(ready, user)
			}
		}
	}
}
