package textapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A ParameterError is a refusal that OpenAI's format attributes to a member of the request.
type ParameterError struct{ Parameter, Code, Message string }

func (e *ParameterError) Error() string { return e.Message }

func invalid(parameter, format string, args ...any) error {
	return &ParameterError{Parameter: parameter, Message: fmt.Sprintf(format, args...)}
}

// members says where each member of a JSON object goes. A member that is not there is refused, since
// it might change the answer. One whose value is null counts as left out.
type members map[string]any

// ignored is the place of a member that cannot change the answer.
type ignored struct{}

// UnmarshalJSON implements json.Unmarshaler.
func (*ignored) UnmarshalJSON([]byte) error { return nil }

// only is the place of a member that is implemented for just some values, written without spaces.
type only []string

// UnmarshalJSON implements json.Unmarshaler.
func (o *only) UnmarshalJSON(data []byte) error {
	if len(data) > 100 || !slices.Contains(*o, strings.Join(strings.Fields(string(data)), "")) {
		return fmt.Errorf("it is implemented only for %s", strings.Join(*o, " and "))
	}
	return nil
}

// A list is a JSON list of at most maxTexts items, none of which is null.
type list[T any] []T

// UnmarshalJSON implements json.Unmarshaler.
func (l *list[T]) UnmarshalJSON(data []byte) (err error) {
	*l, err = decodeList[T](data)
	if errors.Is(err, errCount) {
		return fmt.Errorf("it has over %d items, which is the limit", maxTexts)
	}
	return err
}

// A short is a value whose JSON has at most 256 KiB, because decoding takes many times that.
type short[T any] struct{ value T }

// UnmarshalJSON implements json.Unmarshaler.
func (s *short[T]) UnmarshalJSON(data []byte) error {
	if limit := 256 << 10; len(data) > limit {
		return fmt.Errorf("it has %d bytes, and the limit is %d", len(data), limit)
	}
	return json.Unmarshal(data, &s.value)
}

// UnmarshalJSON implements json.Unmarshaler.
func (m *members) UnmarshalJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	if start, _ := decoder.Token(); start != json.Delim('{') {
		return errors.New("it is not a JSON object")
	}
	for decoder.More() {
		key, err := decoder.Token()
		if err != nil {
			return err
		}
		name, _ := key.(string)
		if err := decoder.Decode(&member{name, (*m)[name]}); err != nil {
			return err
		}
	}
	return nil
}

type member struct {
	name string
	into any
}

// UnmarshalJSON implements json.Unmarshaler.
func (m *member) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	if m.into == nil {
		name := fmt.Sprintf("%.100s", m.name)
		return &ParameterError{name, "unsupported_parameter", fmt.Sprintf("the parameter %q is not implemented", name)}
	}
	err := json.Unmarshal(data, m.into)
	if wrong, is := errors.AsType[*json.UnmarshalTypeError](err); is && wrong.Field != "" {
		return invalid(m.name, "in the parameter %q, %q cannot be a JSON %.60s", m.name, strings.ToLower(wrong.Field), wrong.Value)
	} else if is {
		return invalid(m.name, "the parameter %q cannot have a JSON %.60s there", m.name, wrong.Value)
	} else if err != nil {
		return invalid(m.name, "the parameter %q: %v", m.name, err)
	}
	return nil
}
