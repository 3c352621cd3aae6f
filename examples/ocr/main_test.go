package main

import (
	"bytes"
	"image"
	"image/png"
	"math"
	"slices"
	"testing"

	"golang.org/x/image/draw"
	"golang.org/x/image/font"
	"golang.org/x/image/font/gofont/goregular"
	"golang.org/x/image/font/opentype"
	"golang.org/x/image/math/f64"
	"golang.org/x/image/math/fixed"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

func TestAPageIsReadAtAnyAngle(t *testing.T) {
	rt, _ := ebbtest.Open(t, 96*ebb.MiB)
	r := ebbtest.Must(open(t.Context(), rt, ebbtest.Models(t)+"/assets"))
	want := []string{"The tide goes out at seven", "and comes back before noon.", "Gate 27 closes at 9:45"}
	page := image.NewRGBA(image.Rect(0, 0, 1200, 1200))
	pen := font.Drawer{Dst: page, Src: image.Black, Face: ebbtest.Must(opentype.NewFace(ebbtest.Must(opentype.Parse(goregular.TTF)), &opentype.FaceOptions{Size: 56, DPI: 72}))}
	for i, line := range want {
		pen.Dot = fixed.P(220, 400+180*i)
		pen.DrawString(line)
	}
	for _, degrees := range []float64{0, 8, 180} {
		sin, cos := math.Sincos(degrees * math.Pi / 180)
		turned, file := image.NewRGBA(page.Rect), new(bytes.Buffer)
		draw.BiLinear.Transform(turned, f64.Aff3{cos, -sin, 600 * (1 - cos + sin), sin, cos, 600 * (1 - sin - cos)}, page, page.Rect, draw.Src, nil)
		ebbtest.Check(t, png.Encode(file, turned))
		if got, err := r.read(t.Context(), bytes.NewReader(file.Bytes())); err != nil || !slices.Equal(got, want) {
			t.Errorf("at %v degrees: %q, %v", degrees, got, err)
		}
	}
}
