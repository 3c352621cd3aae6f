package feed

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ebb/ebb/internal/format/npy"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// numericLiteral matches text that is made of numbers, truth values, brackets and commas.
var numericLiteral = regexp.MustCompile(`(?i)^([-+.\d\[\], ]|[\d.]e|true|false|inf|inity|nan)+$`)

// bareValue matches one value in such text.
var bareValue = regexp.MustCompile(`[^\[\], ]+`)

// openLiteral takes text as an input's value, unless it names a file or looks as if it was meant to.
// It reports whether it did.
func (in *Inputs) openLiteral(name, text string) (bool, error) {
	if _, err := os.Lstat(text); err == nil {
		return false, nil
	}
	p, known := in.port(name)
	if name == "" && in.declared == 1 {
		p, known = in.ports[0], true
	}
	suffix := strings.ToLower(filepath.Ext(text))
	isText := p.Type == tensor.String && suffix != ".npy" && suffix != ".npz"
	switch {
	case !isText && !numericLiteral.MatchString(text):
		return false, nil
	case !known && name != "":
		return true, fmt.Errorf("the model has no input %q: it takes %q", name, in.names())
	case !known:
		return true, in.errUnnamed(text)
	}
	if err := in.addLiteral(p, text); err != nil {
		return true, fmt.Errorf("input %q: %q is neither a file nor a value of type %v: %w", p.Name, text, p.Type, err)
	}
	return true, nil
}

func (in *Inputs) addLiteral(p Port, text string) error {
	values, shape, err := parseLiteral(text, p.Type == tensor.String)
	if err != nil {
		return err
	}
	for len(shape) < len(p.Shape) { // so that 0.5 feeds a [1], and 1,2,3 a batch of one
		shape = slices.Insert(shape, 0, 1)
		if len(shape) == 2 && len(p.Shape) == 2 && p.Shape[1] == 1 {
			slices.Reverse(shape) // the input is a column
		}
	}
	if p.Type == tensor.String {
		in.texts[p.Name] = values
		return in.describe(p.Name, Spec{Shape: shape})
	}
	var data []byte
	stored := literalType(p.Type)
	for _, value := range values {
		element, err := parseElement(value, stored)
		if err != nil {
			return err
		}
		data = append(data, element...)
	}
	return in.add(p.Name, npy.Stream(p.Name, stored, shape, bytes.NewReader(data)))
}

// parseLiteral splits a value, or nested lists of values, into row-major elements.
// Strings in a list are quoted as in JSON, and a list of numbers needs no outer brackets.
func parseLiteral(text string, ofStrings bool) (values []string, shape []int, err error) {
	switch isList := strings.HasPrefix(strings.TrimSpace(text), "["); {
	case ofStrings && (!isList || !strings.Contains(text, `"`) && text != "[]"):
		return []string{text}, []int{}, nil
	case !ofStrings:
		text = bareValue.ReplaceAllString(text, `"$0"`) // JSON has no NaN, and would round large integers
		if !isList && strings.Contains(text, ",") {
			text = "[" + text + "]"
		}
	}
	var tree any
	if json.Unmarshal([]byte(text), &tree) != nil {
		return nil, nil, errors.New(`a list should look like [1,2], [[1,2],[3,4]] or ["a","b"]`)
	}
	return flatten(tree)
}

func flatten(tree any) (values []string, shape []int, err error) {
	if value, ok := tree.(string); ok {
		return []string{value}, []int{}, nil
	}
	items, ok := tree.([]any)
	if !ok {
		return nil, nil, fmt.Errorf("%v should be in quotes", tree)
	}
	for i, item := range items {
		itemValues, itemShape, err := flatten(item)
		if err != nil {
			return nil, nil, err
		}
		if i > 0 && !slices.Equal(itemShape, shape) {
			return nil, nil, errors.New("its rows differ in length")
		}
		values, shape = append(values, itemValues...), itemShape
	}
	return values, append([]int{len(items)}, shape...), nil
}

// literalType returns the type in which values for an input of type t are parsed without loss.
// They are then converted like those of a NumPy file.
func literalType(t tensor.DType) tensor.DType {
	switch {
	case t == tensor.Bool || t == tensor.Uint64:
		return t
	case tensor.IsFloat(t) || tensor.IsTinyFloat(t):
		return tensor.Float64
	}
	return tensor.Int64
}

func parseElement(text string, t tensor.DType) ([]byte, error) {
	var err error
	var data []byte
	switch t {
	case tensor.Bool:
		data, err = elementBytes(strconv.ParseBool(text))
	case tensor.Uint64:
		data, err = elementBytes(strconv.ParseUint(text, 10, 64))
	case tensor.Int64:
		data, err = elementBytes(strconv.ParseInt(text, 10, 64))
	default:
		data, err = elementBytes(strconv.ParseFloat(text, 64))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", text, errors.Unwrap(err))
	}
	return data, nil
}

func elementBytes[T bool | uint64 | int64 | float64](value T, err error) ([]byte, error) {
	return tensor.Raw([]T{value}), err
}
