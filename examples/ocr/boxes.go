package main

import (
	"cmp"
	"image"
	"math"
	"slices"

	"golang.org/x/image/draw"
	"golang.org/x/image/math/f64"
)

// These are PaddleOCR's settings for its detector.
const (
	pixelThreshold = 0.3 // the probability from which a pixel counts as text
	lineThreshold  = 0.5 // the mean probability from which a region counts as a line
	unclipRatio    = 1.6 // how much to grow a box, since the detector is trained to mark a shrunken line
)

// A box is a rectangle around a centre, which may be slanted.
type box struct{ x, y, width, height, cos, sin float64 }

// boxes returns a box for each connected region of text in a map of probabilities. The boxes
// are scaled to the page, and sorted in reading order.
func boxes(probabilities []float32, width int, scaleX, scaleY float64) (all []box) {
	seen := make([]bool, len(probabilities))
	for start := range probabilities {
		var region [][2]float64
		sum := 0.0
		for next := []int{start}; len(next) > 0; {
			i := next[len(next)-1]
			next = next[:len(next)-1]
			if i < 0 || i >= len(probabilities) || seen[i] || probabilities[i] < pixelThreshold {
				continue
			}
			x, y := i%width, i/width
			seen[i], sum, region = true, sum+float64(probabilities[i]), append(region, [2]float64{(float64(x) + 0.5) * scaleX, (float64(y) + 0.5) * scaleY})
			next = append(next, i-width, i+width, i-min(x, 1), i+min(width-1-x, 1))
		}
		if len(region) >= 16 && sum >= lineThreshold*float64(len(region)) {
			all = append(all, fitBox(region, scaleY))
		}
	}
	slices.SortFunc(all, func(a, b box) int { return cmp.Compare(a.y, b.y) })
	for first, end := 0, 0; first < len(all); first = end { // boxes at one height go from left to right
		for end < len(all) && all[end].y-all[first].y < all[first].height/3 {
			end++
		}
		slices.SortFunc(all[first:end], func(a, b box) int { return cmp.Compare(a.x, b.x) })
	}
	return all
}

// fitBox returns the box that encloses some pixels along their principal axis, grown to the size of the text.
func fitBox(points [][2]float64, pixel float64) box {
	var x, y, xx, xy, yy float64
	for _, p := range points {
		x, y = x+p[0]/float64(len(points)), y+p[1]/float64(len(points))
	}
	for _, p := range points {
		xx, xy, yy = xx+(p[0]-x)*(p[0]-x), xy+(p[0]-x)*(p[1]-y), yy+(p[1]-y)*(p[1]-y)
	}
	b := box{cos: 1}
	if math.Hypot(2*xy, xx-yy) > 0.6*(xx+yy) { // a lone letter has no direction
		b.sin, b.cos = math.Sincos(math.Atan2(2*xy, xx-yy) / 2)
	}
	var left, right, top, bottom float64
	for _, p := range points {
		along, across := (p[0]-x)*b.cos+(p[1]-y)*b.sin, (p[1]-y)*b.cos-(p[0]-x)*b.sin
		left, right, top, bottom = min(left, along), max(right, along), min(top, across), max(bottom, across)
	}
	along, across, width, height := (left+right)/2, (top+bottom)/2, right-left+pixel, bottom-top+pixel
	margin := unclipRatio * width * height / (width + height)
	b.x, b.y, b.width, b.height = x+along*b.cos-across*b.sin, y+along*b.sin+across*b.cos, width+margin, height+margin
	return b
}

// crop returns the part of the page inside the box, rotated to be level and scaled to lineHeight.
func (b box) crop(page image.Image) *image.RGBA {
	down := lineHeight / b.height
	strip := image.NewRGBA(image.Rect(0, 0, min(max(int(b.width*down), 16), maxLineWidth), lineHeight))
	along := float64(strip.Rect.Dx()) / b.width
	draw.Draw(strip, strip.Rect, image.White, image.Point{}, draw.Src)
	draw.BiLinear.Transform(strip, f64.Aff3{
		along * b.cos, along * b.sin, along * (b.width/2 - b.x*b.cos - b.y*b.sin),
		-down * b.sin, down * b.cos, down * (b.height/2 + b.x*b.sin - b.y*b.cos),
	}, page, page.Bounds(), draw.Over, nil)
	return strip
}
