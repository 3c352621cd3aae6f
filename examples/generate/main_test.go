package main

import (
	"errors"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/internal/testing/decodertest"
	"github.com/ebb/ebb/internal/testing/ebbtest"
)

func TestTheSecondTurnFindsTheFirstInTheCache(t *testing.T) {
	m := decodertest.New("llama")
	*modelName, *maxTokens = t.TempDir(), 5
	ebbtest.Check(t, errors.Join(m.WriteFolder(*modelName, tensor.Float32), m.WriteTokenizer(*modelName)))
	ebbtest.Write(t, filepath.Join(*modelName, "generation_config.json"), `{"do_sample": false}`)
	rt, _ := ebbtest.Open(t, 4*ebb.MiB)
	var out strings.Builder
	ebbtest.Check(t, converse(t.Context(), rt, strings.NewReader("Why?\nAnd then?\n"), &out))
	turns := regexp.MustCompile(`\((\d+) of (\d+) tokens were cached, and 5 were written\)`).FindAllStringSubmatch(out.String(), -1)
	if len(turns) != 2 || turns[0][1] != "0" || ebbtest.Must(strconv.Atoi(turns[1][1])) < ebbtest.Must(strconv.Atoi(turns[0][2])) {
		t.Errorf("got %q", out.String())
	}
}
