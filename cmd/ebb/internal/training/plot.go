package training

import (
	"fmt"
	"io"
	"math"
	"strings"
)

const (
	// A curve has at most this many points, each the mean of a range of steps, so its memory does not grow with the run.
	maxPoints = 400
	// The size of a panel's plot, and the margins for its labels.
	plotWidth, plotHeight, plotLeft, plotTop, plotBottom = 720.0, 240.0, 64.0, 36.0, 44.0
)

// A plot shows the losses over the steps, and below them the accuracy if there is one.
type plot struct {
	steps                          int
	training, validation, accuracy curve
}

type curve struct {
	label, colour string
	points        []point
}

// A point holds sums over the steps of one range.
type point struct {
	index              int
	step, value, count float64
}

func newPlot(steps int) *plot {
	return &plot{steps, curve{label: "training loss", colour: "#0072b2"}, curve{label: "validation loss", colour: "#d55e00"}, curve{label: "validation accuracy", colour: "#009e73"}}
}

func (c *curve) add(step, steps int, value float64) {
	index := int(float64(step-1) / float64(steps) * maxPoints)
	if len(c.points) == 0 || index > c.points[len(c.points)-1].index {
		c.points = append(c.points, point{index: index})
	}
	p := &c.points[len(c.points)-1]
	p.step, p.value, p.count = p.step+float64(step), p.value+value, p.count+1
}

// write writes the plot as an SVG file.
func (p *plot) write(w io.Writer) error {
	const panelHeight = plotTop + plotHeight + plotBottom
	panels := [][]curve{{p.training, p.validation}}
	if p.accuracy.points != nil {
		panels = append(panels, []curve{p.accuracy})
	}
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %.0f %.0f" font-family="sans-serif" font-size="13">`+"\n", plotLeft+plotWidth+32, panelHeight*float64(len(panels)))
	svg.WriteString(`<title>Training</title><rect width="100%" height="100%" fill="white"/>` + "\n")
	for i, curves := range panels {
		fmt.Fprintf(&svg, `<g transform="translate(%.0f %.0f)">`+"\n", plotLeft, plotTop+panelHeight*float64(i))
		p.drawPanel(&svg, curves)
		svg.WriteString("</g>\n")
	}
	_, err := io.WriteString(w, svg.String()+"</svg>\n")
	return err
}

func (p *plot) drawPanel(svg *strings.Builder, curves []curve) {
	low, high := 0.0, 1e-30
	for _, c := range curves {
		for _, at := range c.points {
			low, high = min(low, at.value/at.count), max(high, at.value/at.count)
		}
	}
	tick := roundInterval(high - low)
	first, last := math.Floor(low/tick), math.Ceil(high/tick)
	x := func(step float64) float64 { return plotWidth * step / float64(p.steps) }
	y := func(value float64) float64 { return plotHeight * (last - value/tick) / (last - first) }
	for i := first; i <= last; i++ {
		fmt.Fprintf(svg, `<path d="M0 %.1fh%.0f" stroke="#ddd"/><text x="-8" y="%.1f" text-anchor="end">%.4g</text>`+"\n", y(i*tick), plotWidth, y(i*tick)+4, i*tick)
	}
	for step, each := 0.0, max(roundInterval(float64(p.steps)), 1); step <= float64(p.steps); step += each {
		fmt.Fprintf(svg, `<text x="%.1f" y="%.0f" text-anchor="middle">%.0f</text>`+"\n", x(step), plotHeight+18, step)
	}
	fmt.Fprintf(svg, `<text x="%.0f" y="%.0f" text-anchor="middle">step</text>`+"\n", plotWidth/2, plotHeight+36)
	for i, c := range curves {
		if c.points == nil {
			continue
		}
		fmt.Fprintf(svg, `<text x="%d" y="-14" fill="%s">%s</text><polyline fill="none" stroke="%[2]s" stroke-width="1.5" points="`, 120*i, c.colour, c.label)
		for _, at := range c.points {
			fmt.Fprintf(svg, "%.1f,%.1f ", x(at.step/at.count), y(at.value/at.count))
		}
		svg.WriteString(`"/>` + "\n")
		for _, at := range c.points {
			if len(c.points) <= maxPoints/10 { // or a curve of one point would not show
				fmt.Fprintf(svg, `<circle cx="%.1f" cy="%.1f" r="3" fill="%s"/>`+"\n", x(at.step/at.count), y(at.value/at.count), c.colour)
			}
		}
	}
}

// roundInterval returns 1, 2 or 5 times a power of ten, of which at most eight make up a span.
func roundInterval(span float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(span/8)))
	for _, factor := range []float64{1, 2, 5} {
		if 8*factor*power >= span {
			return factor * power
		}
	}
	return 10 * power
}
