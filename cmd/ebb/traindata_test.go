package main

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"math"
	"math/rand/v2"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/format/onnx"
	"github.com/ebb/ebb/internal/ir/graph"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/graphtest"
)

// writeLinear saves a model of one linear layer, whose input has any batch size and then a shape.
func writeLinear(t *testing.T, name string, outputs int, shape ...int) {
	s := &graphtest.Builder{Random: rand.New(rand.NewPCG(2, 2))}
	x, weight := s.Input("x"), s.Weights(tensor.Shape(shape).Len(), outputs)
	weight.Name = "weight"
	s.Outputs = []*graph.Value{s.Do("MatMul", s.Do("Flatten", x), weight)}
	s.Outputs[0].Name = "y"
	write(t, name, ebbtest.Must(onnx.Encode(&graph.Model{
		Graph:   &s.Graph,
		Inputs:  []graph.Port{{Type: tensor.Float32, Shape: append([]int{-1}, shape...)}},
		Outputs: []graph.Port{{Type: tensor.Float32, Shape: []int{-1, outputs}}},
	}, 21)))
}

// enterPostOffice moves to a folder with a table of parcels, which go by van if they are heavy, and a model that suits it.
func enterPostOffice(t *testing.T) {
	t.Chdir(t.TempDir())
	writeLinear(t, "m.onnx", 2, 3)
	table := "Id,grams,wrap,carrier\n"
	for i := range 20 {
		table += fmt.Sprintf("%d,%d,%s,%s\n", i, 5000+(i%2*2-1)*(1000+50*i), []string{"box", "bag"}[i/2%2], []string{"bike", "van"}[i%2])
	}
	write(t, "parcels.csv", []byte(table))
}

func mustSay(t *testing.T, line string, status int, words ...string) {
	t.Helper()
	got, stdout, stderr := ebbCommand(t, line)
	for _, want := range words {
		if got != status || !strings.Contains(stdout+stderr, want) {
			t.Errorf("%s: got %d %s%s, want %d %s", line, got, stdout, stderr, status, want)
		}
	}
}

const trainParcels = "train m.onnx --data parcels.csv --drop id --one-hot wrap "

func TestTrainSaysWhatItRead(t *testing.T) {
	enterPostOffice(t)
	mustSay(t, trainParcels+"--dry-run --skip-lines 2 --ignore-label none", 0, "19", "3: grams, wrap (one-hot: bag, box)", "column carrier", "2: bike (9), van (10)")
	result := figures(t, trainParcels+"--dry-run --validation-split 0.25")
	got := fmt.Sprint(result["examples"], result["validation_examples"], result["features"], result["feature_columns"], result["classes"], result["class_counts"])
	if got != "15 5 3 [grams wrap] [bike van] [10 10]" {
		t.Errorf("got %s", got)
	}
	mustSay(t, "train m.onnx --data parcels.csv", 1, `parcels.csv: column "Id"`, "--drop Id")
	mustSay(t, trainParcels+"--mean 0.5", 1, "--mean applies to pictures")
	mustSay(t, trainParcels+"--flip", 1, "need pictures, and an example has the shape [3]")
	mustSay(t, trainParcels+"--flip vertical", 2, "--flip=vertical")
	mustSay(t, trainParcels+"--scale weight", 1, "names none of the features")
	mustSay(t, trainParcels+"--old-reading", 2, "--drop does not go with --old-reading")
	mustSay(t, trainParcels+"--validation-split 20", 2, "fraction")
}

func TestRunPreparesATableAsTrainingDid(t *testing.T) {
	enterPostOffice(t)
	figures(t, trainParcels+"--scale grams --missing mean --lr 1 --steps 30 -o tuned.onnx")
	write(t, "new.csv", []byte("wrap;note;Grams\nbox;x;7000\nbag;y;2500,5\n"))
	mustSay(t, "run tuned.onnx -i new.csv", 0, "van\n2: ", "bike\n")
	mustSay(t, "run tuned.onnx -i x=[[2500,1,0]] --top 1 --json", 0, `"classes":[{"index":0,"label":"bike"`)
	write(t, "new.csv", []byte("wrap,grams\ncrate,1\n"))
	mustSay(t, "run tuned.onnx -i new.csv", 1, `line 2: column "wrap" has "crate"`)

	// Training goes on with the saved encoding, scaling and classes, although this table has only some of them.
	write(t, "more.csv", []byte("carrier,wrap,grams\nvan,box,7000\nvan,box,6500\n"))
	if loss := figures(t, "train tuned.onnx --data more.csv")["losses"].([]any)[0].(float64); loss > 0.1 {
		t.Errorf("the loss is %v", loss)
	}

	writeLinear(t, "one.onnx", 1, 3)
	figures(t, "train one.onnx --data parcels.csv --drop 1 --one-hot 3 --scale all --loss bce --lr 1 --steps 30 -o one.onnx")
	mustSay(t, "run one.onnx -i x=[[7000,1,0]] --top 1", 0, "van")
}

func TestRunAdvisesOnlyFlagsThatItHas(t *testing.T) {
	enterPostOffice(t)
	figures(t, trainParcels+"--scale grams -o tuned.onnx")
	for _, row := range []string{"box,", "box,heavy", ",5"} {
		write(t, "new.csv", []byte("wrap,grams\n"+row+"\n"))
		mustSay(t, "run tuned.onnx -i new.csv", 1, "--skip-lines 2\n")
	}
}

func TestScalingIsFittedToTheTrainingExamplesAlone(t *testing.T) {
	t.Chdir(t.TempDir())
	writeLinear(t, "m.onnx", 2, 2)
	write(t, "train.csv", []byte("a,b,label\n10,7,x\n30,7,y\n"))
	write(t, "check.csv", []byte("b,a,label\n8,1000,y\n"))
	write(t, "scaled.csv", []byte("a,b,label\n-1,0,x\n1,0,y\n"))
	write(t, "scaled-check.csv", []byte("a,b,label\n98,1,y\n"))
	got := figures(t, "train m.onnx --data train.csv --validation-data check.csv --scale all")
	want := figures(t, "train m.onnx --data scaled.csv --validation-data scaled-check.csv")
	if !reflect.DeepEqual(got["losses"], want["losses"]) || got["best"] == nil || !reflect.DeepEqual(got["best"], want["best"]) {
		t.Errorf("got %v, want %v", got, want)
	}
	// Of two examples one is set aside, so the other is its own mean, and all of the input is 0.
	if loss := figures(t, "train m.onnx --data train.csv --validation-split 0.5 --scale all")["losses"].([]any)[0].(float64); math.Abs(loss-math.Ln2) > 1e-6 {
		t.Errorf("the loss is %v", loss)
	}
	write(t, "check.csv", []byte("a,b,label\n1,2,z\n"))
	mustSay(t, "train m.onnx --data train.csv --validation-data check.csv", 1, `check.csv: line 2: the label "z" is not one of the classes`)
}

func TestPicturesAreAugmentedAlikeAfterAResumeAndRunAsInTraining(t *testing.T) {
	t.Chdir(t.TempDir())
	writeLinear(t, "m.onnx", 2, 4, 4, 3)
	random := rand.New(rand.NewPCG(3, 3))
	for i := range 6 {
		p := image.NewGray(image.Rect(0, 0, 8, 4))
		for k := range p.Pix {
			p.Pix[k] = uint8(i%2*128 + random.IntN(128))
		}
		var file bytes.Buffer
		folder := "p/" + []string{"dark", "light"}[i%2]
		ebbtest.Check(t, png.Encode(&file, p))
		ebbtest.Check(t, os.MkdirAll(folder, 0o700))
		write(t, fmt.Sprintf("%s/%d.png", folder, i), file.Bytes())
	}
	write(t, "p/dark/broken.png", []byte("\x89PNG\r\n\x1a\n"))
	const plain, changes = "train m.onnx --data p --crop --mean 0.5 --std 0.25 --batch 4 --lr 0.05 ", "--flip --random-crop 1 "
	mustSay(t, plain+"--dry-run", 0, "warning: p: 1 of its pictures cannot be used", "dark/broken.png", "dark (3), light (3)")
	straight := figures(t, plain+changes+"--steps 20 -o tuned.onnx")["losses"].([]any)
	figures(t, plain+changes+"--steps 3 --checkpoint c")
	mustSay(t, plain+"--steps 20 --checkpoint c", 1, "horizontal flips")
	if resumed := figures(t, plain+changes+"--steps 20 --checkpoint c")["losses"]; !reflect.DeepEqual(resumed, straight[3:]) {
		t.Errorf("after a resume the losses are %v, want %v", resumed, straight[3:])
	}
	if unchanged := figures(t, plain+"--steps 20")["losses"]; reflect.DeepEqual(unchanged, straight) {
		t.Error("the augmentation changed nothing")
	}
	saved := figures(t, "run tuned.onnx -i p/dark/0.png")
	if given := figures(t, "run tuned.onnx -i p/dark/0.png --crop --mean 0.5 --std 0.25"); !reflect.DeepEqual(saved["outputs"], given["outputs"]) {
		t.Errorf("got %v, want %v", saved, given)
	}
	mustSay(t, "run tuned.onnx -i p/dark/0.png --top 1", 0, "dark")
}
