package codepages

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/testing/ebbtest"
)

func TestTheProgramsCodeIsMappedInSmallPieces(t *testing.T) {
	maps, err := os.ReadFile("/proc/self/maps")
	ebbtest.Check(t, err)
	here := reflect.ValueOf(Shed).Pointer()
	for line := range strings.Lines(string(maps)) {
		var from, to uintptr
		_, err := fmt.Sscanf(line, "%x-%x", &from, &to)
		ebbtest.Check(t, err)
		if from <= here && here < to {
			if to-from > pieceBytes {
				t.Errorf("this code is in a mapping of %d bytes, want at most %d", to-from, pieceBytes)
			}
			return
		}
	}
	t.Error("no mapping holds this code")
}
