package picture

import (
	"encoding/binary"
	"image"
	"image/color"
	"io"
	"runtime/debug"
)

// LargeBytes is the decoding memory from which [Collect] does not leave it to Go's collector.
const LargeBytes = 2 << 20

// Collect returns the memory of a picture that is no longer referenced to the system, given the bytes
// that it took. Go's collector would otherwise let several large pictures pile up.
func Collect(bytes int64) {
	if bytes >= LargeBytes {
		debug.FreeOSMemory()
	}
}

// decodingBytes estimates what a format's decoder allocates for a picture.
func decodingBytes(file io.ReadSeeker, format string, config image.Config) int64 {
	pixels := int64(config.Width) * int64(config.Height)
	switch format {
	case "png":
		return pixels * pngBytesPerPixel(file, config.ColorModel)
	case "jpeg":
		return pixels * jpegBytesPerPixel(file, config.ColorModel)
	case "bmp":
		return pixels * bytesPerPixel(config.ColorModel)
	case "gif": // an interlaced picture is copied
		return 2 * pixels
	case "tiff": // one strip can be the whole picture, and its buffer grows as it is decompressed
		return 4 * pixels * bytesPerPixel(config.ColorModel)
	}
	size, _ := file.Seek(0, io.SeekEnd) // the WebP decoder keeps the compressed data too
	switch config.ColorModel {
	case color.YCbCrModel:
		return size + 2*pixels
	case color.NYCbCrAModel: // alpha is decoded as a lossless picture, of which one channel is kept
		return size + 9*pixels
	}
	return size + 6*pixels // a picture with a palette may be decoded at half its width, and then expanded
}

func bytesPerPixel(model color.Model) int64 {
	switch _, paletted := model.(color.Palette); {
	case paletted, model == color.GrayModel:
		return 1
	case model == color.Gray16Model:
		return 2
	case isDeep(model):
		return 8
	}
	return 4
}

// readAt reports whether it could fill data from an offset in a file.
func readAt(file io.ReadSeeker, data []byte, at int64) bool {
	_, _ = file.Seek(at, io.SeekStart) // if this fails, so does the read
	_, err := io.ReadFull(file, data)
	return err == nil
}

func pngBytesPerPixel(file io.ReadSeeker, model color.Model) int64 {
	bytes := int64(4)
	if isDeep(model) {
		bytes = 8
	}
	if _, paletted := model.(color.Palette); paletted {
		bytes = 1
	} else if (model == color.GrayModel || model == color.Gray16Model) && !hasTransparentColour(file) {
		bytes /= 4
	}
	const interlaceOffset = 28
	var interlaced [1]byte
	if readAt(file, interlaced[:], interlaceOffset) && interlaced[0] != 0 { // each pass is decoded, and then copied
		bytes *= 2
	}
	return bytes
}

// hasTransparentColour reports whether a PNG file has a tRNS chunk, for which grey is decoded as RGBA.
func hasTransparentColour(file io.ReadSeeker) bool {
	var head [8]byte
	for at := int64(8); readAt(file, head[:], at) && string(head[4:]) != "IDAT"; at += 12 + int64(binary.BigEndian.Uint32(head[:])) {
		if string(head[4:]) == "tRNS" {
			return true
		}
	}
	return false
}

func jpegBytesPerPixel(file io.ReadSeeker, model color.Model) int64 {
	samples, converted := int64(3), int64(0)
	switch model {
	case color.GrayModel:
		samples = 1
	case color.RGBAModel:
		converted = 4
	case color.CMYKModel:
		samples, converted = 4, 4
	}
	if isProgressive(file) { // the decoder then also keeps 4 bytes for each sample
		samples *= 5
	}
	return samples + converted
}

// isProgressive reports whether a JPEG file is progressive, by skipping segments until it finds the frame header.
func isProgressive(file io.ReadSeeker) bool {
	const baseline, progressive = 0xc0, 0xc2
	var head [4]byte
	for at := int64(2); readAt(file, head[:], at) && head[0] == 0xff; at += 2 + int64(binary.BigEndian.Uint16(head[2:])) {
		if head[1] >= baseline && head[1] <= progressive {
			return head[1] == progressive
		}
	}
	return false
}
