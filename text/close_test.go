package text_test

import (
	"errors"
	"runtime"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/text"
)

func TestCloseDuringALoadFreesEverythingAndSaysSo(t *testing.T) {
	encoder, decoder := newFixture(t, "bert", noHead, 8).folder, newLanguage(t, "llama", smallIfShort).folder
	for name, load := range map[string]func(*ebb.Runtime) (any, error){
		"encoder":   func(rt *ebb.Runtime) (any, error) { return text.Load(t.Context(), rt, encoder) },
		"generator": func(rt *ebb.Runtime) (any, error) { return text.LoadGenerator(t.Context(), rt, decoder) },
		"adapter":   func(rt *ebb.Runtime) (any, error) { return text.LoadLoRA(t.Context(), rt, decoder, text.LoRA{Rank: 1}) },
	} {
		for blocks := range 30 { // how far the load gets before Close begins
			rt, loaded := ebbtest.Must(ebb.New(ebb.WithBudget(ampleBudget))), make(chan error, 1)
			go func() {
				_, err := load(rt)
				loaded <- err
			}()
			for rt.Stats().Blocks <= blocks && len(loaded) == 0 {
				runtime.Gosched()
			}
			_ = rt.Close() // it may report an adapter's weights
			if used, err := rt.Stats().Used, <-loaded; used != 0 || err != nil && !errors.Is(err, ebb.ErrClosed) {
				t.Fatalf("%s: Close left %d bytes in use, and the load returned %v", name, used, err)
			}
		}
	}
}
