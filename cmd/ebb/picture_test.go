package main

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/format/onnx"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

func TestAPictureBecomesWhatTheModelTakes(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, p := range map[string]graph.Port{
		"open": {Type: tensor.Float32, Shape: []int{-1, 3, -1, -1}}, "last": {Type: tensor.Uint8, Shape: []int{1, 2, 2, 3}},
		"grey": {Type: tensor.Float16, Shape: []int{1, 1, 2}}, "flat": {Type: tensor.Float32, Shape: []int{1, 6}},
	} {
		g := &graph.Graph{}
		g.Outputs = []*graph.Value{g.Add("Identity", nil, g.Input("x"))}
		g.Outputs[0].Name = "y"
		write(t, name, ebbtest.Must(onnx.Encode(&graph.Model{Graph: g, Inputs: []graph.Port{p}}, 21)))
	}
	var file, large bytes.Buffer
	ebbtest.Check(t, png.Encode(&file, &image.NRGBA{Pix: []uint8{255, 0, 51, 255, 0, 0, 0, 0}, Stride: 8, Rect: image.Rect(0, 0, 2, 1)}))
	ebbtest.Check(t, png.Encode(&large, image.NewGray(image.Rect(0, 0, 3000, 3000))))
	for name, contents := range map[string]string{
		"p": file.String(), "cut.png": file.String()[:50], "large.png": large.String(), "text.jpg": "text",
		"lines": "\ufeffred\r\ngreen\r\nblue\r\n\r\n", "two": "a\nb", "hub.json": `{"id2label":{"2":"c","0":"a","1":"b"}}`,
	} {
		write(t, name, []byte(contents))
	}
	for line, want := range map[string]string{
		"open -i p": "float32[1,3,1,2]  1 1 0 1 0.2 1", "last -i x=p": "255 0 51 255 255 255", "grey -i p": "0.32153 1",
		"open -i p --mean 0.5 --std 0.5,0.25,1":                 "1 1 -2 2 -0.3 0.5",
		"open -i p --resize 4x3":                                "[1,3,3,4]",
		"open -i p --resize 1 --crop --labels lines":            "red\n 24.73%  blue\n 20.24%  green",
		"open -i p --resize 1 --labels hub.json --top 1 --json": `"classes":[{"index":0,"label":"a"`,
		"open -i p --labels two":                                "2 labels for 6 scores",
		"last -i p --resize 5":                                  "not 5 wide",
		"last -i p --mean 0.5":                                  "do not suit",
		"open -i p --mean 123,116,103":                          "divide it by 255",
		"flat -i p":                                             "not one picture",
		"open -i cut.png":                                       "cut.png: the picture is damaged",
		"open -i text.jpg":                                      "no PNG, JPEG, WebP",
		"last -i large.png --budget 1MiB":                       "too small to decode its 3000x3000 pixels",
		"open -i large.png --budget 1MiB":                       "--resize chooses another",
		"open --crop":                                           "no input is a picture",
	} {
		if _, stdout, stderr := ebbCommand(t, "run "+line); !strings.Contains(fmt.Sprint(stdout, stderr), want) {
			t.Errorf("%s gave %s%s, want %s", line, stdout, stderr, want)
		}
	}
}
