package picture

import (
	"image"
	"image/color"
)

// A lossyWebP shows the planes of a lossy WebP picture as RGB, without copying them.
//
// The decoder returns them as an [image.YCbCr], whose methods assume JPEG's full range. WebP uses the
// limited range of BT.601, in which luma goes from 16 to 235 and chroma from 16 to 240.
type lossyWebP struct {
	planes *image.YCbCr
	alpha  *image.NYCbCrA // nil if the picture is opaque
}

// withWebPColours corrects the colours of a decoded WebP picture. A lossless one is RGB already.
func withWebPColours(decoded image.Image) image.Image {
	switch p := decoded.(type) {
	case *image.YCbCr:
		return &lossyWebP{planes: p}
	case *image.NYCbCrA:
		return &lossyWebP{planes: &p.YCbCr, alpha: p}
	}
	return decoded
}

func (w *lossyWebP) ColorModel() color.Model { return color.NRGBAModel }
func (w *lossyWebP) Bounds() image.Rectangle { return w.planes.Rect }
func (w *lossyWebP) At(x, y int) color.Color { return w.pixel(x, y) }

// RGBA64At lets the scaler read a pixel without allocating.
func (w *lossyWebP) RGBA64At(x, y int) color.RGBA64 {
	r, g, b, a := w.pixel(x, y).RGBA()
	return color.RGBA64{R: uint16(r), G: uint16(g), B: uint16(b), A: uint16(a)}
}

// pixel uses the fixed-point precision of libwebp, so a model sees the values that it was trained on.
func (w *lossyWebP) pixel(x, y int) color.NRGBA {
	p := w.planes
	if !image.Pt(x, y).In(p.Rect) {
		return color.NRGBA{}
	}
	// Chroma has one sample for each 2x2 pixels, and is interpolated from the nearest four.
	nearX, farX := chromaNeighbours(x, p.Rect.Max.X)
	nearY, farY := chromaNeighbours(y, p.Rect.Max.Y)
	near, far := nearY*p.CStride, farY*p.CStride
	chroma := func(c []uint8) int {
		return (9*int(c[near+nearX]) + 3*int(c[near+farX]) + 3*int(c[far+nearX]) + int(c[far+farX]) + 8) >> 4
	}
	grey, cb, cr := int(p.Y[p.YOffset(x, y)])*19077>>8, chroma(p.Cb), chroma(p.Cr)
	toByte := func(sixtyFourths int) uint8 { return uint8(min(max(sixtyFourths>>6, 0), 255)) }
	c := color.NRGBA{
		R: toByte(grey + cr*26149>>8 - 14234),
		G: toByte(grey - cb*6419>>8 - cr*13320>>8 + 8708),
		B: toByte(grey + cb*33050>>8 - 17685),
		A: 255,
	}
	if w.alpha != nil {
		c.A = w.alpha.A[w.alpha.AOffset(x, y)]
	}
	return c
}

// chromaNeighbours returns the two chroma samples nearest to a pixel, along an axis of the given length.
func chromaNeighbours(at, length int) (near, far int) {
	near = at / 2
	return near, min(max(near+2*(at%2)-1, 0), (length-1)/2)
}
