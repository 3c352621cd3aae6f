package traindata

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/cmd/ebb/internal/training"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

func TestAnEarlierCheckpointGetsItsReadingAndAWarningIfThatHasChanged(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, c := range []struct{ text, flags, read, warning string }{
		{"a,b,label\n1.5,2,x\n3,4,y\n", "", "2 [a b] [x y]", ""},
		{"a,b,label\n1.5,2,1\n3,4,0\n", "", "2 [a b] [0 1]", ""},
		{"a,colour,target\n1.5,red,0\n3,blue,1\n", "", "2 [a target] [blue red]", "A new run would refuse it"},
		{"0,1,2\n1.5,2,1\n", "--header", "2 [column 1 column 2] [0 1 2]", "--header have no effect"},
		{"a,b,label\n1.5,2,1\n3,4,3\n", "", "2 [a b] [0 1 2 3]", "A new run would read 2 examples of 2 features in the classes 1, 2, 3"},
	} {
		var f Flags
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		f.Register(flags)
		ebbtest.Check(t, flags.Parse(strings.Fields("--data "+ebbtest.Write(t, "t.csv", c.text)+" "+c.flags)))
		warnings := ""
		d := ebbtest.Must(f.Open(t.Context(), training.Need{
			Start:  training.Start{Earlier: map[string]bool{}, Warn: func(message string) { warnings += message }},
			Inputs: []ebb.Port{{Type: ebb.Float32, Shape: []int{-1, 2}}}, Outputs: []ebb.Port{{Shape: []int{-1, 3}}},
		}))
		read := fmt.Sprint(d.Summary.Examples, d.Summary.FeatureColumns, d.Summary.Classes)
		if read != c.read || !strings.Contains(warnings, c.warning) || c.warning == "" && warnings != "" {
			t.Errorf("%q: got %s, with the warnings %q", c.text, read, warnings)
		}
		ebbtest.Check(t, d.Close())
	}
}

func TestDamagedMetadataIsRefused(t *testing.T) {
	for _, input := range []string{
		`{"scaling":{}}`, `{"scaling":{"mean":[1,2],"deviation":[1]}}`, `{"scaling":{"fill":[1],"mean":[1,2],"deviation":[1,1]}}`,
		`{"pictures":{"width":-1}}`, `{"features":[{"one_hot":true}]}`, `[`,
	} {
		_, err := Load(map[string]string{inputKey: input})
		ebbtest.Says(t, err, `"ebb.input" is damaged`)
	}
}
