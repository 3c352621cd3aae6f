package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/ebb/ebb/internal/format/npy"
	"github.com/ebb/ebb/internal/format/onnx"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

func ebbCommand(t *testing.T, line string) (status int, stdout, stderr string) {
	t.Helper()
	var out, errs strings.Builder
	status = execute(t.Context(), strings.Fields(line), &out, &errs)
	return status, out.String(), errs.String()
}

func figures(t *testing.T, line string) (result map[string]any) {
	t.Helper()
	status, stdout, stderr := ebbCommand(t, line+" --json")
	if err := json.Unmarshal([]byte(stdout), &result); status != 0 || err != nil {
		t.Fatalf("ebb %s: status %d, %v: %s", line, status, err, stderr)
	}
	return result
}

func write(t *testing.T, name string, contents []byte) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, contents, 0o600)); err != nil {
		t.Fatal(err)
	}
}

var (
	table   = tensor.Of[float32](tensor.Shape{3, 2}, 1, 2, 3, 4, 5, 6)
	indices = tensor.Ints(2, 0)
	picked  = tensor.Of[float32](tensor.Shape{2, 2}, 5, 6, 1, 2)
)

// enterWorkshop moves to a folder with a model that picks rows of a table, and inputs for it.
func enterWorkshop(t *testing.T) {
	t.Helper()
	t.Chdir(t.TempDir())
	g := &graph.Graph{}
	g.Outputs = []*graph.Value{g.Add("Gather", nil, g.Input("table"), g.Input("rows"))}
	g.Outputs[0].Name = "picked\x1b[2J"
	model, err := onnx.Encode(&graph.Model{Graph: g, Inputs: []graph.Port{{Type: tensor.Float32, Shape: []int{3, 2}}, {Type: tensor.Int64, Shape: []int{-1}}}}, 17)
	var both bytes.Buffer
	archive := npy.NewArchive(&both)
	if err := errors.Join(err, archive.Add("table", table), archive.Add("rows", indices.To(tensor.Int32)), archive.Close()); err != nil {
		t.Fatal(err)
	}
	write(t, "m.onnx", model)
	write(t, "both.npz", both.Bytes())
	for name, d := range map[string]*tensor.Dense{"table.npy": table, "rows.npy": indices, "far.npy": tensor.Ints(3)} {
		var one bytes.Buffer
		if err := npy.Write(&one, d); err != nil {
			t.Fatal(err)
		}
		write(t, name, one.Bytes())
	}
}

func TestRunAndBenchSaveTheOutputs(t *testing.T) {
	enterWorkshop(t)
	for i, line := range []string{
		"run m.onnx -i both.npz -o %d.npz", "run m.onnx -i rows=rows.npy -i table=both.npz -o %d.npy", "bench m.onnx -i both.npz --time 1ms -o %d.npz",
	} {
		line = fmt.Sprintf(line, i)
		status, stdout, stderr := ebbCommand(t, line)
		f, err := npy.Open(line[len(line)-5:])
		if status != 0 || err != nil || strings.Contains(stdout, "\x1b") {
			t.Fatalf("ebb %s: status %d, %v: %q %s", line, status, err, stdout, stderr)
		}
		got := tensor.NewDense(tensor.Float32, f.Arrays[0].Shape)
		if err := errors.Join(f.Arrays[0].Read(got.Data, got.Type), f.Close(), graphtest.Compare(got, picked, 0)); err != nil {
			t.Errorf("ebb %s: %v", line, err)
		}
	}
}

func TestBenchProfilesEachOperator(t *testing.T) {
	enterWorkshop(t)
	result := figures(t, "bench m.onnx -i both.npz --time 0s --profile")
	profile := result["profile"].(map[string]any)
	row := profile["operators"].([]any)[0].(map[string]any)
	if result["runs"] != 5.0 || row["name"] != "Gather" || row["calls"] != 1.0 || row["bytes"] != 24.0+16+16 || profile["peak_gflops"].(float64) <= 0 {
		t.Errorf("got %v", result)
	}
}

func TestThePlannedBudgetIsTheLeastThatRuns(t *testing.T) {
	enterWorkshop(t)
	minBudget := figures(t, "plan m.onnx -i both.npz")["min_budget_bytes"].(float64)
	if byShape := figures(t, "plan m.onnx --shape rows=2")["min_budget_bytes"]; byShape != minBudget {
		t.Errorf("by shape it is %v, and by file %v", byShape, minBudget)
	}
	if peak := figures(t, fmt.Sprintf("run m.onnx -i both.npz --budget %.0f", minBudget))["peak_bytes"]; peak != minBudget {
		t.Errorf("the peak is %v in a budget of %v", peak, minBudget)
	}
	if status, _, stderr := ebbCommand(t, fmt.Sprintf("run m.onnx -i both.npz --budget %.0f", minBudget-1)); status != failed || !strings.Contains(stderr, fmt.Sprintf("%.0f bytes", minBudget)) {
		t.Errorf("one byte less: status %d: %s", status, stderr)
	}
}

func TestTheBuiltInModelShowsWhatEarlyReleaseSaves(t *testing.T) {
	if r := figures(t, "run"); r["peak_bytes"].(float64)*2 > r["peak_bytes_without_early_release"].(float64) {
		t.Errorf("got %v", r)
	}
}

func TestFaultsHaveAStatusAndACauseAndLeaveNoFile(t *testing.T) {
	enterWorkshop(t)
	write(t, "old.npz", []byte("kept"))
	before, _ := filepath.Glob("*")
	for line, want := range map[string]string{
		"run none.onnx":                                            "1 none.onnx",
		"run table.npy":                                            "1 not an ONNX model",
		"run m.onnx -i rows=rows.npy":                              `1 "table" is missing; the model takes "table" float32[3,2], "rows" int64[?]`,
		"run m.onnx -i rows.npy":                                   "1 -i NAME=FILE",
		"run m.onnx -i both.npz -i rows=rows.npy":                  "1 given twice",
		"run m.onnx -i both.npz -i row=rows.npy":                   `1 no input "row"`,
		"run m.onnx -i both.npz -o no/such.npz":                    "1 cannot write no/such.npz",
		"run m.onnx -i table=rows.npy -i rows=far.npy":             `1 wants "table" float32[3,2]`,
		"run m.onnx -i table=table.npy -i rows=far.npy -o old.npz": "1 index 3 is out of range",
		"run --budget 8KiB":                                        "1 budget is too small",
		"plan m.onnx --shape rows=2 --budget 1":                    "1 budget is too small",
		"plan m.onnx":                                              "1 with --shape",
		"bench m.onnx":                                             "1 with --shape",
		"check .":                                                  "1 holds no folder",
		"run -i both.npz":                                          "2 name the model",
		"run m.onnx --budget 1,5GB":                                "2 64MiB",
		"run m.onnx --threads 0":                                   "2 1 or more",
		"run m.onnx --precision f16":                               "2 f32 or bf16",
		"plan m.onnx --shape rows=two":                             "2 not a shape",
		"bench":                                                    "2 accepts 1 arg",
		"fly":                                                      "2 unknown command",
		"completion ksh":                                           "2 unknown command",
	} {
		if status, _, stderr := ebbCommand(t, line); fmt.Sprint(status) != want[:1] || !strings.Contains(stderr, want[2:]) {
			t.Errorf("ebb %s: got %d %s, want %s", line, status, stderr, want)
		}
	}
	after, _ := filepath.Glob("*")
	if old, _ := os.ReadFile("old.npz"); string(old) != "kept" || !slices.Equal(before, after) {
		t.Errorf("the old output is now %q, and the files %v", old, after)
	}
}

func TestSizes(t *testing.T) {
	for text, want := range map[string]int64{"64MiB": 64 << 20, "1.5GB": 15e8, "512m": 512 << 20, "2 Gi": 2 << 30, "4097": 4097, "0": 0, "-1": 0, "lots": 0, "": 0} {
		if got, err := parseSize(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q: got %d, %v, want %d", text, got, err, want)
		}
	}
}

func TestCheckTellsPassedFromFailed(t *testing.T) {
	enterWorkshop(t)
	model, _ := os.ReadFile("m.onnx")
	near := tensor.Of[float32](picked.Shape, 5, 6, 1, 2.1)
	for name, want := range map[string]*tensor.Dense{"right": picked, "wrong": near, "tolerant": near, "misshapen": table} {
		write(t, "cases/"+name+"/model.onnx", model)
		for file, d := range map[string]*tensor.Dense{"input_0": table, "input_1": indices, "output_0": want} {
			write(t, "cases/"+name+"/test_data_set_0/"+file+".pb", onnx.EncodeTensor("", d))
		}
	}
	write(t, "cases/tolerant/data.json", []byte(`{"atol": 0.2}`))
	for flags, want := range map[string]string{
		"":           `{"passed":["right","tolerant"],"failed":["misshapen","wrong"]}`,
		"--rtol 0.1": `{"passed":["right","tolerant","wrong"],"failed":["misshapen"]}`,
		"--atol 0":   `{"passed":["right"],"failed":["misshapen","tolerant","wrong"]}`,
	} {
		if status, stdout, _ := ebbCommand(t, "check cases --json "+flags); status != failed || strings.TrimSpace(stdout) != want {
			t.Errorf("%q: got status %d and %s", flags, status, stdout)
		}
	}
}

func TestPlanPlacesBuffersAndWritesReports(t *testing.T) {
	enterWorkshop(t)
	write(t, "b.csv", []byte("id,lower,upper,size\na,0,2,3\nb,1,3,2\nc,2,4,3\n"))
	result := figures(t, "plan --buffers b.csv --capacity 5 -o placed.csv")
	if placed, _ := os.ReadFile("placed.csv"); result["arena_bytes"] != 5.0 || result["live_bytes"] != 5.0 || !strings.Contains(string(placed), "b,1,3,2,3\n") {
		t.Errorf("got %v and %s", result, placed)
	}
	if status, _, stderr := ebbCommand(t, "plan --buffers b.csv --capacity 4"); status != failed || !strings.Contains(stderr, "cannot fit 4 bytes") {
		t.Errorf("got status %d: %s", status, stderr)
	}
	for _, command := range []string{"plan", "run"} {
		figures(t, command+" m.onnx -i both.npz --report "+command+".html")
		if page, _ := os.ReadFile(command + ".html"); !strings.Contains(string(page), "Memory over time") {
			t.Errorf("%s wrote %s", command, page)
		}
	}
}

// With this in its environment, the test binary is the command.
const beTheCommand = "EBB_TEST_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(beTheCommand) != "" {
		main()
	}
	goleak.VerifyTestMain(m)
}

func TestInfoDescribesAModelThatCannotRun(t *testing.T) {
	t.Chdir(t.TempDir())
	s := &graphtest.Builder{}
	s.Outputs = []*graph.Value{s.Do("Wobble", s.Do("Relu", graph.Of("sharp", 1), s.Input("x")), tensor.NewDense(tensor.Int4, tensor.Shape{2048}))}
	const metadata = "\x12\x04tool" + "\x72\x0b\x0a\x04rate\x12\x03800" // producer_name, and an entry of metadata_props
	write(t, "m.onnx", append(graphtest.Encode(&s.Graph), metadata...))
	status, stdout, _ := ebbCommand(t, "info m.onnx")
	for _, want := range []string{`producer: "tool"`, `"rate": "800"`, `"x"`, "1  Relu", "1.0 KiB  of int4", `does not have the operator "Wobble"`, `attribute "sharp"`} {
		if status != 0 || !strings.Contains(stdout, want) {
			t.Errorf("got %d %s, want %s", status, stdout, want)
		}
	}
}
