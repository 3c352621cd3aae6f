package textapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
)

var (
	errCount    = fmt.Errorf("a request must have from 1 to %d texts", maxTexts)
	errNotAList = errors.New("it is not a list, or has a null")
)

// decodeList reads a JSON list of at most maxTexts items. It stops there, since a long list of short items takes many
// times the memory that its body was charged for. It refuses null, which would otherwise pass for an empty item.
func decodeList[T any](data []byte) (list []T, err error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	if start, _ := decoder.Token(); start != json.Delim('[') {
		return nil, errNotAList
	}
	for decoder.More() {
		if len(list) == maxTexts {
			return nil, errCount
		}
		var item *T
		if err := decoder.Decode(&item); err != nil {
			return nil, err
		}
		if item == nil {
			return nil, errNotAList
		}
		list = append(list, *item)
	}
	return list, nil
}

// explain replaces an error of decodeList with one that says what was expected, unless the list was only too long.
func explain(err, expected error) error {
	if err == nil || errors.Is(err, errCount) {
		return err
	}
	return expected
}

// texts is a string or a list of strings.
type texts []string

// UnmarshalJSON implements json.Unmarshaler.
func (t *texts) UnmarshalJSON(data []byte) (err error) {
	if bytes.HasPrefix(data, []byte(`"`)) {
		*t = make(texts, 1)
		return json.Unmarshal(data, &(*t)[0])
	}
	*t, err = decodeList[string](data)
	return explain(err, errors.New("its texts must be a string or a list of strings"))
}

// A tokenID refuses null, which would otherwise pass for the token 0.
type tokenID int32

// UnmarshalJSON implements json.Unmarshaler.
func (id *tokenID) UnmarshalJSON(data []byte) error {
	value, err := strconv.ParseInt(string(data), 10, 32)
	*id = tokenID(value)
	return err
}

// decodeTokens reads a list of tokens, or a list of such lists.
func decodeTokens(data []byte) (tokens [][]int32, err error) {
	lists := make([][]tokenID, 1)
	if json.Unmarshal(data, &lists[0]) != nil || lists[0] == nil {
		lists, err = decodeList[[]tokenID](data)
	}
	for _, list := range lists {
		ids := make([]int32, len(list))
		for i, id := range list {
			ids[i] = int32(id)
		}
		tokens = append(tokens, ids)
	}
	return tokens, err
}
