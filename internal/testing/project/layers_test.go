package project

import (
	"bytes"
	"cmp"
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testing/ebbtest"
)

const module = "github.com/ebb/ebb"

// These are the stages of docs/design.md, from the top. A package belongs to the stage
// that its folder starts with. It may import only from that stage and from the lines below it.
var layers = []string{
	"examples bench cmd/ebb",
	"serve",
	"text",
	"tokenizer hub",
	"checkpoint",
	"nn optim data cuda mpi",
	".",
	"internal/arch",
	"internal/format",
	"internal/run",
	"internal/device",
	"internal/compile",
	"internal/ir",
	"mem",
	"internal/sys",
}

// These two are outside the order. They may import anything, and the product must not import them.
const (
	forTests      = "internal/testing"
	forGenerators = "internal/tools"
)

var mayUseUnsafe = strings.Fields("mem internal/sys/pages internal/ir/tensor internal/device/cpu/kernel internal/device/gpu/driver internal/device/gpu/card")

// A listedPackage is what `go list` says about a package.
type listedPackage struct {
	ImportPath, Name, Export string
	Imports                  []string
}

func list(t *testing.T, args ...string) (all []listedPackage) {
	out, err := exec.Command("go", append([]string{"list", "-json=ImportPath,Name,Export,Imports"}, args...)...).Output()
	ebbtest.Check(t, err)
	for d := json.NewDecoder(bytes.NewReader(out)); d.More(); {
		all = append(all, listedPackage{})
		ebbtest.Check(t, d.Decode(&all[len(all)-1]))
	}
	return all
}

func folderOf(importPath string) string {
	return cmp.Or(strings.TrimPrefix(strings.TrimPrefix(importPath, module), "/"), ".")
}

func within(folder, parent string) bool { return strings.HasPrefix(folder+"/", parent+"/") }

// stageOf returns the stage that a folder belongs to, and its index in layers, which is -1 if there is none.
func stageOf(folder string) (stage string, line int) {
	for line, stages := range layers {
		for stage := range strings.FieldsSeq(stages) {
			if within(folder, stage) {
				return stage, line
			}
		}
	}
	return "", -1
}

// importProblem says why one folder must not import another, or returns "".
func importProblem(from, to string) string {
	fromStage, fromLine := stageOf(from)
	toStage, toLine := stageOf(to)
	switch {
	case within(from, forTests), within(from, forGenerators):
	case within(to, forTests):
		return "is for tests"
	case within(to, forGenerators):
		if fromStage != "examples" {
			return "is for generators and examples"
		}
	case toStage != fromStage && toLine <= fromLine:
		return "is not below it"
	}
	return ""
}

func TestImportsPointDown(t *testing.T) {
	for _, p := range list(t, "-tags=cuda,mpi", module+"/...") {
		from := folderOf(p.ImportPath)
		if _, line := stageOf(from); line < 0 && !within(from, forTests) && !within(from, forGenerators) {
			t.Errorf("%s is in no stage", from)
		}
		for _, path := range p.Imports {
			if path == "C" || path == "unsafe" && !slices.Contains(mayUseUnsafe, from) {
				t.Errorf("%s imports %s", from, path)
			}
			if problem := importProblem(from, folderOf(path)); within(path, module) && problem != "" {
				t.Errorf("%s imports %s, which %s", from, folderOf(path), problem)
			}
		}
	}
}

func TestTheOrderRefusesAnImportThatPointsUp(t *testing.T) {
	for _, pair := range [][2]string{
		{"internal/compile/plan", "internal/device"}, {"internal/format/onnx", "."}, {"nn", "optim"},
		{"serve", "internal/testing/ebbtest"}, {"cmd/ebb", "internal/tools/figures"},
	} {
		if importProblem(pair[0], pair[1]) == "" {
			t.Errorf("%s may import %s", pair[0], pair[1])
		}
	}
}

func TestPackagesDoNotLinkWhatTheyDoNotNeed(t *testing.T) {
	for root, unwanted := range map[string]string{"": "net/http nats prometheus purego cobra", "/serve": "nats purego", "/cmd/ebb": "nats-server purego internal/tools"} {
		for _, p := range list(t, "-deps", module+root) {
			if slices.ContainsFunc(strings.Fields(unwanted), func(part string) bool { return strings.Contains(p.ImportPath, part) }) {
				t.Errorf("ebb%s needs %s", root, p.ImportPath)
			}
		}
	}
}
