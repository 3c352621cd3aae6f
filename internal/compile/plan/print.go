package plan

import (
	"fmt"
	"slices"
	"sort"
	"strings"
	"text/tabwriter"

	"github.com/ebb/ebb/internal/sys/pages"
)

// String prints the plan for review, one step on each line, and then its totals:
//
//	0  a = Cos [4,8]  input0        -> arena[0:128]
//	1  b = Sin [4,8]  arena[0:128]  -> arena[0:128]  in place
//
// A line has the name and shape of the step's result, the memory that it reads and the memory
// that it writes. Ranges and sizes are in bytes. A view has no step, since it computes nothing.
func (p *Plan) String() string {
	var table strings.Builder
	w := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	slots, weights, number := p.slotNames(), p.streamedWeights(), 0
	for i := range p.Steps {
		s := &p.Steps[i]
		if r := s.Release; r != nil {
			fmt.Fprintf(w, "\trelease\t%s\t\tarena %d, need %d\n", slots.join(r.Slots), r.Arena, r.Need)
			continue
		}
		in, out := slots.operands(s)
		fmt.Fprintf(w, "%d\t%s\t%s\t-> %s\t%s\n", number, s.title(number, weights), in, out, strings.Join(s.remarks(), ", "))
		number++
	}
	_ = w.Flush() // a strings.Builder cannot fail

	var text strings.Builder
	for line := range strings.Lines(table.String()) {
		text.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	var outputs []Ref
	for _, out := range p.Outputs {
		outputs = append(outputs, out.Ref)
	}
	fmt.Fprintf(&text, "return %s\n", slots.ranges(outputs))
	p.printTotals(&text)
	return text.String()
}

// title returns what a step computes. The step's number is its index in Work.
func (s *Step) title(number int, weights map[int][]Value) string {
	name := s.output
	if s.Name == "Load" {
		here := weights[s.Out[0].Offset]
		name = ""
		if i := sort.Search(len(here), func(i int) bool { return here[i].Last >= number }); i < len(here) {
			name = here[i].Name
		}
	}
	if name != "" {
		name += " = "
	}
	if s.Call != nil && s.operands[2] == nil {
		return name + s.Name + " [?]" // its shape depends on data
	}
	return fmt.Sprintf("%s%s %v", name, s.Describe(), s.operands[2])
}

// streamedWeights returns the streamed weights by their offsets in the arena, each list in order of time.
func (p *Plan) streamedWeights() map[int][]Value {
	weights := map[int][]Value{}
	for _, v := range p.Values {
		if v.Weight {
			weights[int(v.Offset)] = append(weights[int(v.Offset)], v)
		}
	}
	return weights
}

func (s *Step) remarks() (remarks []string) {
	overwritesInput := len(s.Out) > 0 && s.Out[0].Size > 0 && slices.Contains(s.In, s.Out[0])
	for _, r := range []struct {
		applies bool
		text    string
	}{{overwritesInput, "in place"}, {s.tiled, "tile"}, {s.recomputed, "recomputed"}, {s.bfloat16, "bfloat16"}, {s.OnHost, "on the host"}} {
		if r.applies {
			remarks = append(remarks, r.text)
		}
	}
	return remarks
}

func (p *Plan) printTotals(text *strings.Builder) {
	t := p.Tradeoffs
	if t.Reordered {
		text.WriteString("reordered\n")
	}
	if t.Recomputed > 0 {
		fmt.Fprintf(text, "recomputed nodes: %d more than with no limit\n", t.Recomputed)
	}
	if t.Streamed > 0 {
		fmt.Fprintf(text, "streamed: %d bytes\n", t.Streamed)
	}
	for _, c := range t.Tiled {
		fmt.Fprintf(text, "tiled: a chain of %d in %d tiles along axis %d\n", c.Nodes, c.Tiles, c.Axis)
	}
	if p.Dynamic {
		text.WriteString("the peak is a lower bound: sizes that depend on data are not counted\n")
	}
	if at := p.Peak(); at >= 0 {
		fmt.Fprintf(text, "most live: %d bytes at step %d\n", p.LiveBytes()[at], at)
	}
	fmt.Fprintf(text, "peak: %d bytes (arena %d, scratch %d, resident weights %d)\n",
		p.Total(), pages.Round(p.Arena), pages.Round(p.Scratch), p.WeightBytes)
}

// slotNames has the printed name of each slot.
type slotNames struct {
	names []string
	arena int
}

func (p *Plan) slotNames() slotNames {
	names := make([]string, p.Slots)
	for i := range p.ArenaSlot {
		names[i] = fmt.Sprint("input", i)
	}
	names[p.ArenaSlot] = "arena"
	for _, c := range p.Constants {
		names[c.Slot] = "const"
	}
	for _, w := range p.Weights {
		names[w.Slot] = "weight(" + w.Weight.Name + ")"
	}
	blocks := 0
	for i, name := range names {
		if name == "" {
			names[i] = fmt.Sprint("block", blocks)
			blocks++
		}
	}
	return slotNames{names, p.ArenaSlot}
}

// operands returns the memory that a step reads and the memory that it writes.
func (n slotNames) operands(s *Step) (in, out string) {
	if s.Call == nil {
		return n.ranges(s.In), n.ranges(s.Out)
	}
	var args []Ref
	for _, arg := range s.Call.Args {
		args = append(args, arg.Ref)
	}
	return n.ranges(args), n.join(s.Call.Results)
}

func (n slotNames) join(slots []int) string {
	var parts []string
	for _, slot := range slots {
		parts = append(parts, n.names[slot])
	}
	return strings.Join(parts, " ")
}

// ranges leaves out operands that have no memory, and the range of one that starts a separate block.
func (n slotNames) ranges(refs []Ref) string {
	var parts []string
	for _, r := range refs {
		switch {
		case r.Slot == Absent:
		case r.Slot == n.arena || r.Offset > 0:
			parts = append(parts, fmt.Sprintf("%s[%d:%d]", n.names[r.Slot], r.Offset, r.Offset+r.Size))
		default:
			parts = append(parts, n.names[r.Slot])
		}
	}
	return strings.Join(parts, " ")
}
