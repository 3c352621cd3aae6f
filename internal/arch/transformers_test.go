package arch_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ebb/ebb/internal/arch"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

// TestAgainstTransformers compares the log-probability of every token of the vocabulary, at every position.
func TestAgainstTransformers(t *testing.T) {
	if os.Getenv("EBB_TEXT_PEERS") == "" {
		t.Skip("set EBB_TEXT_PEERS=1 to compare with transformers, which needs the hub")
	}
	out := t.TempDir()
	if log, err := exec.Command(ebbtest.Python(t), "testdata/decoders.py", out).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, log)
	}
	var cases []struct {
		Name, Folder, Logits string
		Tokens               []int32
	}
	ebbtest.Check(t, arch.ReadJSON(filepath.Join(out, "cases.json"), &cases, false))
	if len(cases) == 0 {
		t.Fatal("there are no cases")
	}
	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			if !arch.IsDecoder(c.Folder) {
				t.Error("it is not taken for a decoder")
			}
			s := newStepper(t, c.Folder, "", nil, 1<<30)
			want := tensor.As[float32](ebbtest.Must(os.ReadFile(c.Logits)))
			needWithin(t, s.read(c.Tokens, 50), slices.Collect(slices.Chunk(want, s.Config.Vocabulary)), 0.03)
		})
	}
}
