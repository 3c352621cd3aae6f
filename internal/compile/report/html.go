package report

import (
	"bufio"
	_ "embed" // for the page's style
	"fmt"
	"html"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/ebb/ebb/internal/sys/pages"
)

//go:embed style.css
var style string

// The size of a chart's plot, and the margins for its labels.
const width, height, left, top, bottom = 1000.0, 300.0, 84.0, 14.0, 40.0

// A page is written with plain printing, since html/template would make the linker keep
// every method of the program, and cost it megabytes of resident code.
type page struct{ *bufio.Writer }

// printf escapes every string among its arguments.
func (p page) printf(format string, args ...any) {
	for i, arg := range args {
		if text, ok := arg.(string); ok {
			args[i] = html.EscapeString(strings.ToValidUTF8(text, "\uFFFD"))
		}
	}
	fmt.Fprintf(p, format, args...)
}

// WriteHTML writes the report as one page that loads nothing and has no script. It shows minBudget unless that is 0.
func (r *Report) WriteHTML(w io.Writer, minBudget int64) error {
	p := page{bufio.NewWriter(w)}
	p.printf(`<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">`+
		`<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'"><title>Memory of %s</title>`, r.Model)
	fmt.Fprintf(p, "<style>%s</style>\n", style)
	text := r.Text()
	if minBudget > 0 {
		text += MinBudgetText(minBudget, !r.Plan.Dynamic)
	}
	p.printf("<h1>Memory of %s</h1>\n<pre>%s</pre>\n", r.Model, text)
	r.drawTimeline(p, minBudget)
	r.drawArena(p)
	p.printf("</html>\n")
	return p.Flush()
}

// A chart has steps across and bytes up.
type chart struct {
	page
	steps    int
	maxBytes int64
}

func (p page) chart(title string, steps int, maxBytes int64, legend ...string) chart {
	c := chart{p, max(steps, 1), max(maxBytes, 1)}
	p.printf(`<h2>%s</h2><p class="legend">`, title)
	for i := 0; i < len(legend); i += 2 {
		p.printf(`<span><i class="%s"></i>%s</span>`, legend[i], legend[i+1])
	}
	p.printf(`</p><div class="scroll"><svg viewBox="0 0 %.0f %.0f" role="img" aria-label="%s">`, left+width+20, top+height+bottom, title)
	tick := int64(1) << max(int(math.Log2(float64(c.maxBytes)))-2, 10)
	for bytes := int64(0); bytes <= c.maxBytes; bytes += tick {
		p.printf(`<path class="grid" d="M%.0f %.1fh%.0f"/><text class="y" x="%.0f" y="%.1f">%s</text>`, left, c.y(bytes), width, left-8, c.y(bytes)+4, Size(bytes))
	}
	for step, each := 0, max(int(math.Pow10(int(math.Log10(float64(c.steps)/2)))), 1); step <= c.steps; step += each {
		p.printf(`<text class="x" x="%.1f" y="%.0f">%d</text>`, c.x(step), top+height+16, step)
	}
	p.printf(`<text class="x" x="%.0f" y="%.0f">step</text>`+"\n", left+width/2, top+height+34)
	return c
}

func (c chart) x(step int) float64 { return left + width*float64(step)/float64(c.steps) }

func (c chart) y(bytes int64) float64 { return top + height*(1-float64(bytes)/float64(c.maxBytes)) }

// box draws steps [first, last] by bytes [low, high), with a text to show on hover.
func (c chart) box(class string, first, last int, low, high int64, hover string) {
	if high > low {
		c.printf(`<rect class="%s" x="%.2f" y="%.2f" width="%.2f" height="%.2f"><title>%s</title></rect>`+"\n",
			class, c.x(first), c.y(high), c.x(last+1)-c.x(first), c.y(low)-c.y(high), hover)
	}
}

func (r *Report) drawTimeline(p page, minBudget int64) {
	plan, live, gradients, streamed := r.Plan, r.Plan.LiveBytes(), r.Plan.GradientBytes(), r.Plan.StreamedBytes()
	peak := r.Peak()
	budgetShown := r.Budget <= 4*peak // otherwise the run would be too flat to see
	maxBytes := peak
	if budgetShown {
		maxBytes = max(peak, r.Budget)
	}
	type layer struct {
		class, name string
		bytes       int64
	}
	layers := []layer{{"weights", "resident weights", plan.WeightBytes}, {"inputs", "inputs", r.otherInputs() + r.Heap}, {"scratch", "scratch", pages.Round(plan.Scratch)}}
	if r.Parameters > 0 {
		layers = slices.Insert(layers, 1, layer{"parameters", "parameters", r.Parameters}, layer{"state", "optimizer state", r.State})
	}
	var legend []string
	for _, layer := range layers {
		legend = append(legend, layer.class, layer.name)
	}
	c := p.chart("Memory over time", len(live), maxBytes+maxBytes/16, slices.Concat(legend, r.valueLegend(), []string{"reserved", "reserved, not in use"})...)
	floor, last := int64(0), len(live)-1
	for _, layer := range layers {
		c.box(layer.class, 0, last, floor, floor+layer.bytes, layer.name+": "+Size(layer.bytes))
		floor += layer.bytes
	}
	at, need := 0, plan.Need
	for i := range plan.Steps {
		step := &plan.Steps[i]
		if step.Release != nil {
			need = step.Release.Need
			continue
		}
		held := r.Inputs + r.Heap + plan.WeightBytes + need
		hover := fmt.Sprintf("step %d, %s of %s\n%s in use, %s held", at, step.Describe(), step.Label(), Size(floor+live[at]), Size(held))
		c.box("streamed", at, at, floor, floor+streamed[at], hover)
		c.box("gradient", at, at, floor+streamed[at], floor+streamed[at]+gradients[at], hover)
		c.box("value", at, at, floor+streamed[at]+gradients[at], floor+live[at], hover)
		c.box("reserved", at, at, floor+live[at], held, hover)
		at++
	}
	r.markPasses(c)
	if minBudget > 0 && minBudget <= maxBytes {
		p.printf(`<path class="minimum" d="M%.0f %.1fh%.0f"/><text class="halo" x="%.0f" y="%.1f">minimum budget: %s</text>`,
			left, c.y(minBudget), width, left+6, c.y(minBudget)-5, Size(minBudget))
	}
	label, y := "budget: "+Size(r.Budget), c.y(r.Budget)
	if budgetShown {
		p.printf(`<path class="budget" d="M%.0f %.1fh%.0f"/>`, left, y, width)
	} else {
		label, y = label+", far above", top+8
	}
	p.printf(`<text class="limit" x="%.0f" y="%.1f">%s</text></svg></div>`+"\n", left+width, y-5, label)
}

func (r *Report) valueLegend() (legend []string) {
	if r.Plan.Tradeoffs.Streamed > 0 {
		legend = []string{"streamed", "streamed weights"}
	}
	if r.Parameters > 0 {
		return append(legend, "gradient", "gradients of parameters", "value", "activations and their gradients")
	}
	return append(legend, "value", "values in use")
}

// markPasses draws the line between the forward and the backward pass of a step of training.
func (r *Report) markPasses(c chart) {
	if r.Parameters == 0 {
		return
	}
	x := c.x(r.Plan.BackwardStart())
	c.printf(`<path class="passes" d="M%.1f 0v%.0f"/><text class="y" x="%.1f" y="10">forward pass</text><text x="%.1f" y="10">backward pass and updates</text>`+"\n", x, top+height, x-6, x+6)
}

func (r *Report) drawArena(p page) {
	plan := r.Plan
	c := p.chart("The arena: where each value lies, and when", len(plan.Work()), plan.Arena, r.valueLegend()...)
	for _, v := range plan.Values {
		class := "value edged"
		if v.Weight {
			class = "streamed edged"
		} else if v.Gradient {
			class = "gradient edged"
		}
		if !v.Own {
			c.box(class, v.First, v.Last, v.Offset, v.Offset+v.Size, fmt.Sprintf("%s\n%s at offset %d, steps %d to %d", describe(v), Size(v.Size), v.Offset, v.First, v.Last))
		}
	}
	r.markPasses(c)
	p.printf("</svg></div>\n<p>Point at a box for its name and size. Outputs have blocks of their own, outside the arena.</p>\n")
}
