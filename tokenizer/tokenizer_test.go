package tokenizer

import (
	"slices"
	"strings"
	"testing"
)

func TestWordPiece(t *testing.T) {
	tok, err := Read(strings.NewReader(`{"normalizer":{"type":"BertNormalizer","lowercase":true},"pre_tokenizer":{"type":"BertPreTokenizer"},
	"post_processor":{"type":"BertProcessing","cls":["[CLS]",1],"sep":["[SEP]",2]},
	"model":{"unk_token":"[UNK]","continuing_subword_prefix":"##","vocab":{"[UNK]":0,"[CLS]":1,"[SEP]":2,"cafe":3,"##s":4}}}`), nil)
	if err != nil {
		t.Fatal(err)
	}
	got, err := tok.Encode("Cafés!", Options{})
	if err != nil || !slices.Equal(got.IDs, []int32{1, 3, 4, 0, 2}) {
		t.Fatal(got, err)
	}
}
