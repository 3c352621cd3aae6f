package picture

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"image"
	"image/color"
	"image/jpeg"
	"image/png"
	"os"
	"slices"
	"testing"
)

// exif returns metadata that has just an orientation.
func exif(orientation byte) []byte {
	return []byte("MM\x00\x2a\x00\x00\x00\x08\x00\x01\x01\x12\x00\x03\x00\x00\x00\x01\x00" + string(orientation) + "\x00\x00\x00\x00\x00\x00")
}

// files returns a picture of the greys 0 to 5, times 50, in two rows of blocks.
func files(t testing.TB, orientation byte) map[string][]byte {
	stored := image.NewGray(image.Rect(0, 0, 24, 16))
	for i := range stored.Pix {
		stored.Pix[i] = uint8(50 * (i/24/8*3 + i%24/8))
	}
	var j, p bytes.Buffer
	w, err := os.ReadFile("testdata/greys.webp") // the same, with orientation 1
	if err != nil || jpeg.Encode(&j, stored, nil) != nil || png.Encode(&p, stored) != nil {
		t.Fatal("no pictures: ", err)
	}
	data, chunk := exif(orientation), append([]byte("eXIf"), exif(orientation)...)
	return map[string][]byte{
		"JPEG": slices.Concat(j.Bytes()[:2], []byte{0xff, 0xe1, 0, byte(8 + len(data))}, []byte("Exif\x00\x00"), data, j.Bytes()[2:]),
		"PNG":  slices.Concat(p.Bytes()[:33], []byte{0, 0, 0, byte(len(data))}, binary.BigEndian.AppendUint32(chunk, crc32.ChecksumIEEE(chunk)), p.Bytes()[33:]),
		"WebP": bytes.Replace(w, exif(1), data, 1),
	}
}

func TestEachOrientationComesUpright(t *testing.T) {
	for orientation, want := range []string{"012/345/", "012/345/", "210/543/", "543/210/", "345/012/", "03/14/25/", "30/41/52/", "52/41/30/", "25/14/03/"} {
		for format, file := range files(t, byte(orientation)) {
			h, err := Open(bytes.NewReader(file))
			if err != nil {
				t.Fatal(format, err)
			}
			decoded, _ := h.Decode()
			scaled, fit := map[int]uint8{}, Fit{Channels: 1, Size: h.Size.Div(2)}
			fit.Each(decoded, func(_, pixel int, value uint16) { scaled[pixel] = uint8(value >> 8) })
			var direct, fitted []byte
			for y := 4; y < decoded.Bounds().Dy(); y += 8 {
				for x := 4; x < decoded.Bounds().Dx(); x += 8 {
					direct = append(direct, '0'+byte((int(color.GrayModel.Convert(decoded.At(x, y)).(color.Gray).Y)+25)/50))
					fitted = append(fitted, '0'+byte((int(scaled[y/2*fit.Size.X+x/2])+25)/50))
				}
				direct, fitted = append(direct, '/'), append(fitted, '/')
			}
			if string(direct) != want || string(fitted) != want {
				t.Errorf("%s with orientation %d: got %s and %s, want %s", format, orientation, direct, fitted, want)
			}
		}
	}
}

func FuzzPicture(f *testing.F) {
	for _, file := range files(f, 6) {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		h, err := Open(bytes.NewReader(file))
		if err != nil || h.Bytes > 1<<20 {
			return
		}
		if decoded, err := h.Decode(); err == nil && !decoded.Bounds().Empty() {
			count := 0
			(Fit{Channels: 3, Size: image.Pt(5, 2), Crop: true}).Each(decoded, func(int, int, uint16) { count++ })
			if count != 30 {
				t.Errorf("%d values", count)
			}
		}
	})
}

func TestAProgressiveJPEGIsKnownToTakeMore(t *testing.T) {
	file := files(t, 1)["JPEG"]
	for marker, want := range map[string]int64{"\xff\xc0": 24 * 16, "\xff\xc2": 5 * 24 * 16} {
		if h, err := Open(bytes.NewReader(bytes.Replace(file, []byte("\xff\xc0"), []byte(marker), 1))); err != nil || h.Bytes != want {
			t.Errorf("got %+v and %v, want %d bytes", h, err, want)
		}
	}
}
