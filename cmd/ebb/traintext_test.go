package main

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/decodertest"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

// enterTuningWorkshop moves to a folder with a language model, an encoder and examples for both.
func enterTuningWorkshop(t *testing.T) {
	t.Chdir(t.TempDir())
	m := decodertest.New("llama")
	m.Layers, m.Positions = 1, 64
	ebbtest.Check(t, errors.Join(os.Mkdir("lm", 0o700), m.WriteFolder("lm", tensor.BFloat16), m.WriteTokenizer("lm")))
	var lines, rows strings.Builder
	for i := range 6 {
		fmt.Fprintf(&lines, "{\"text\": %q, \"messages\": null}\r\n\n", strings.Repeat("ab", 2+i))
		fmt.Fprintf(&lines, `{"messages": [{"role": "user", "content": "%d"}, {"role": "assistant", "content": "ab"}]}`+"\n", i)
		fmt.Fprintf(&rows, "%s,first\n%s,second\n", strings.Repeat("a ", 1+i), strings.Repeat("b ", 1+i))
	}
	write(t, "lines.jsonl", []byte("\ufeff"+lines.String()))
	write(t, "rows.csv", []byte("text,label\n"+rows.String()))
	writeTextModel(t, "encoder", "Model")
}

func expectRefusal(t *testing.T, line string, wantStatus int, words ...string) {
	t.Helper()
	status, _, stderr := ebbCommand(t, line)
	for _, word := range words {
		if status != wantStatus || !strings.Contains(stderr, word) {
			t.Errorf("ebb %s: status %d, want %d and %q: %s", line, status, wantStatus, word, stderr)
		}
	}
}

func TestAnAdapterIsTrainedUsedAndMerged(t *testing.T) {
	enterTuningWorkshop(t)
	const train = "train lm --data lines.jsonl --lora 4 --lr 0.02 --validation-split 0.25 --epochs 6"
	whole := figures(t, train+" -o adapter")
	if scores := whole["validation"].([]any); whole["examples"] != 9.0 || whole["best"].(map[string]any)["loss"].(float64) > scores[0].(map[string]any)["loss"].(float64)/2 {
		t.Errorf("it learned little: %v", whole)
	}
	const resume = train + " --checkpoint run.safetensors"
	figures(t, resume+" --steps 4")
	expectRefusal(t, resume+" --alpha 3", failed, "settings of the model")
	least := figures(t, resume+" --dry-run")["min_budget_bytes"].(float64)
	if rest := figures(t, fmt.Sprintf("%s --budget %.0f", resume, least))["losses"]; !reflect.DeepEqual(rest, whole["losses"].([]any)[4:]) {
		t.Errorf("resumed in the least budget, the losses are %v, and not the end of %v", rest, whole["losses"])
	}

	figures(t, "merge lm --adapter adapter -o merged")
	answer := func(model string) any {
		return figures(t, "generate "+model+" 9 --temperature 0 --max-tokens 5")["text"]
	}
	if plain, adapted, merged := answer("lm"), answer("lm --adapter adapter"), answer("merged"); plain == "ab" || adapted != "ab" || merged != "ab" {
		t.Errorf("the answers are %q, with the adapter %q, and merged %q", plain, adapted, merged)
	}
}

func TestBadAndLongLinesAreNamed(t *testing.T) {
	enterTuningWorkshop(t)
	good, long := `{"text": "a"}`+"\n", fmt.Sprintf("{\"text\": %q}\n", strings.Repeat("a", 64))
	for line, want := range map[string]string{
		`{"text": "a"`: "one JSON object", `{"text": 3}`: "not a string", `{"prompt": "a"}`: `only ["prompt"]`, `{"text": ""}`: "empty",
		`{"text": "a", "messages": []}`: "both", "{\"text\": \"\xe9\"}": "UTF-8", `{"messages": [{"content": "a"}]}`: `no "role"`,
		`{"messages": [{"role": "user", "content": "a"}]}`: "assistant", long: "--truncate",
	} {
		write(t, "bad.jsonl", []byte(good+"\n"+line+"\n"+good))
		expectRefusal(t, "train lm --lora 1 --data bad.jsonl", failed, "bad.jsonl", "line 3", want)
	}
	write(t, "long.jsonl", []byte(good+long))
	expectRefusal(t, "train lm --lora 1 --data long.jsonl --truncate", 0, "1 of 2 examples are cut to their first 64 tokens: line 2")
	write(t, "long.csv", []byte("text,label\na,x\n"+strings.Repeat("b ", tinyPositions)+",y\n"))
	expectRefusal(t, "train encoder --data long.csv", failed, "line 3", "--truncate")
}

func TestFlagsOfTextTrainingAreChecked(t *testing.T) {
	enterTuningWorkshop(t)
	for line, want := range map[string]string{
		"train lm --data lines.jsonl":                          "--lora RANK",
		"train encoder --data lines.jsonl --lora 2":            "not a language model",
		"train lm --data lines.jsonl --lora 2 --freeze x":      "--freeze does not apply",
		"train lm --data lines.jsonl --lora 2 --max-tokens 65": "positions for 64",
		"train lm --data lines.jsonl --lora 2 -o lm":           "another model",
		"train encoder --data rows.csv --freeze embedings":     "no weight matches",
		"train encoder --data rows.csv -o encoder":             "original weights",
		"serve lm --adapter other:pirate=lm":                   "belongs to no language model",
	} {
		expectRefusal(t, line, failed, want)
	}
	expectRefusal(t, "train lm --data lines.jsonl --lora 2 --adapter a", wrongUsage, "not both")
	expectRefusal(t, "train lm --data lines.jsonl --adapter a --alpha 2", wrongUsage, "goes with --lora")
}

func TestATextClassifierIsTrainedAndUsed(t *testing.T) {
	enterTuningWorkshop(t)
	result := figures(t, "train encoder --data rows.csv --validation-data rows.csv --lr 0.02 --batch 5 --accumulate 2 --epochs 25 --freeze *position* -o tuned")
	if best := result["best"].(map[string]any); fmt.Sprint(result["classes"]) != "[first second]" || best["accuracy"] != 1.0 || result["frozen_parameters"] != float64(tinyPositions*tinyWidth) {
		t.Errorf("the result is %v", result)
	}
	_, stdout, _ := ebbCommand(t, "classify tuned b")
	if at := strings.Index(stdout, "second"); at < 0 || strings.Contains(stdout[:at], "first") {
		t.Errorf("it classifies b as %s", stdout)
	}
}
