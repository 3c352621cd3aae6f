package picture

import (
	"bytes"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"math"
	"os"
	"runtime"
	"slices"
	"testing"
)

func decode(t *testing.T, file []byte) (*Header, image.Image) {
	t.Helper()
	h, err := Open(bytes.NewReader(file))
	if err != nil {
		t.Fatal(err)
	}
	decoded, err := h.Decode()
	if err != nil {
		t.Fatal(err)
	}
	return h, decoded
}

func encode(t *testing.T, p image.Image) []byte {
	t.Helper()
	var file bytes.Buffer
	if err := png.Encode(&file, p); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func values(f Fit, p image.Image) (all []uint16) {
	f.Each(p, func(_, _ int, value uint16) { all = append(all, value) })
	return all
}

// The fixtures come from testdata/webp.py.
func TestLossyWebPHasPillowsColours(t *testing.T) {
	load := func(name string) image.Image {
		file, err := os.ReadFile("testdata/" + name)
		if err != nil {
			t.Fatal(err)
		}
		_, decoded := decode(t, file)
		return decoded
	}
	for _, name := range []string{"odd", "even", "alpha"} {
		got, want := load(name+".webp"), load(name+".png")
		size := want.Bounds().Size()
		for i := range size.X * size.Y {
			x, y := i%size.X, i/size.X
			if a, b := got.At(x, y), color.NRGBAModel.Convert(want.At(x, y)); a != b {
				t.Fatalf("%s: pixel %d,%d is %v, want %v", name, x, y, a, b)
			}
		}
		for _, fit := range []Fit{{Channels: 3, Size: size}, {Channels: 1, Size: size}, {Channels: 3, Size: image.Pt(5, 5), Crop: true}} {
			if a, b := values(fit, got), values(fit, want); !slices.Equal(a, b) {
				t.Errorf("%s as %+v: got %v, want %v", name, fit, a, b)
			}
		}
	}
}

func TestSixteenBitsAreKept(t *testing.T) {
	bounds := image.Rect(0, 0, 6, 4)
	for _, c := range []struct {
		picture draw.Image
		fill    color.Color
		rgb     []float64
	}{
		{image.NewGray16(bounds), color.Gray16{Y: 100}, []float64{100, 100, 100}},
		{image.NewRGBA64(bounds), color.RGBA64{R: 1, G: 1000, B: 65534, A: White}, []float64{1, 1000, 65534}},
		{image.NewNRGBA64(bounds), color.NRGBA64{R: 500, G: 1000, B: 5, A: White / 5}, []float64{52528, 52628, 52429}},
	} {
		for i := range 24 {
			c.picture.Set(i%6, i/6, c.fill)
		}
		h, decoded := decode(t, encode(t, c.picture))
		for _, fit := range []Fit{{Channels: 3, Size: h.Size}, {Channels: 1, Size: h.Size}, {Channels: 3, Size: image.Pt(2, 3)}, {Channels: 1, Size: image.Pt(9, 9), Crop: true}} {
			want := c.rgb
			if fit.Channels == 1 {
				want = []float64{0.299*want[0] + 0.587*want[1] + 0.114*want[2]}
			}
			for i, got := range values(fit, decoded) {
				if !h.Deep || math.Abs(float64(got)-want[i%len(want)]) > 1 {
					t.Fatalf("%T as %+v: value %d is %d, want %v", c.picture, fit, i, got, want)
				}
			}
		}
	}
}

func TestTheEstimateCoversWhatDecodingAllocates(t *testing.T) {
	const fixedBytes = 256 << 10 // for the decompressor and the scaler's weights
	bounds, fit := image.Rect(0, 0, 800, 600), Fit{Channels: 3, Size: image.Pt(100, 100)}
	for _, p := range []image.Image{
		image.NewGray(bounds), image.NewGray16(bounds), image.NewNRGBA(bounds), image.NewNRGBA64(bounds), image.NewPaletted(bounds, color.Palette{color.Black}),
	} {
		file := encode(t, p)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		h, decoded := decode(t, file)
		fit.Each(decoded, func(int, int, uint16) {})
		runtime.ReadMemStats(&after)
		if got, estimate := int64(after.TotalAlloc-before.TotalAlloc), h.Bytes+fit.Bytes(h); got < estimate || got > estimate+fixedBytes {
			t.Errorf("%T took %d bytes, and the estimate is %d", p, got, estimate)
		}
	}
}
