package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

// TestTheManualsRecipe runs the code blocks of docs/fine-tuning.md. With EBB_RECIPE=short it takes two steps on
// pictures of its own. With EBB_RECIPE=full it trains on Fashion-MNIST as the page says, which takes minutes.
func TestTheManualsRecipe(t *testing.T) {
	length := os.Getenv("EBB_RECIPE")
	if length == "" {
		t.Skip("set EBB_RECIPE to short or full; it needs timm in EBB_PYTHON, and downloads a model")
	}
	python, page := ebbtest.Python(t), ebbtest.Must(os.ReadFile("../../docs/fine-tuning.md"))
	blocks := regexp.MustCompile("(?s)```(?:python\n|sh\nebb )(.*?)```").FindAllStringSubmatch(strings.ReplaceAll(string(page), "\\\n", ""), -1)
	export, train, run := blocks[0][1], blocks[1][1], blocks[2][1]
	t.Chdir(t.TempDir())
	if output, err := exec.CommandContext(t.Context(), python, "-c", export).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	for i := range 32 {
		p, file := image.NewGray(image.Rect(0, 0, 28, 28)), new(bytes.Buffer)
		for k := range p.Pix {
			p.Pix[k] = uint8(k * (i + 1))
		}
		ebbtest.Check(t, png.Encode(file, p))
		ebbtest.Check(t, os.MkdirAll(fmt.Sprint("pictures/", i%10), 0o700))
		write(t, fmt.Sprintf("pictures/%d/%d.png", i%10, i), file.Bytes())
		write(t, "picture.png", file.Bytes())
	}
	if length != "full" {
		train += " --data pictures --validation-data pictures --warmup 1 --steps 2"
	}
	status, stdout, stderr := ebbCommand(t, train+" --json")
	if status != 0 || strings.Contains(stderr, "warning") {
		t.Fatalf("got %d %s", status, stderr)
	}
	var result struct {
		Resident int64 `json:"peak_resident_bytes"`
		Peak     int64 `json:"peak_bytes"`
		Best     struct{ Accuracy float64 }
	}
	ebbtest.Check(t, json.Unmarshal([]byte(stdout), &result))
	t.Logf("%+v", result)
	if result.Peak > 256*ebb.MiB || length == "full" && result.Best.Accuracy < 0.85 {
		t.Errorf("got %+v", result)
	}
	classes := figures(t, run)["classes"].([]any)
	if best := classes[0].(map[string]any)["label"].(string); len(classes) != 3 || !strings.Contains(train, best) || len(best) < 3 {
		t.Errorf("the classes are %v", classes)
	}
}
