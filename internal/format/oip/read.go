package oip

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/feed"
	"github.com/ebb/ebb/internal/format/npy"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Body is a message on its way in.
type Body struct {
	io.Reader
	// Head is the bytes of JSON before binary data, and Size those of the whole. Each is -1 if not given.
	Head, Size int64
}

// An entry is a tensor as the JSON describes it.
type entry struct {
	Name       string     `json:"name"`
	Datatype   string     `json:"datatype,omitempty"`
	Shape      []int      `json:"shape"`
	Parameters parameters `json:"parameters,omitzero"`

	sent, wanted ebb.DType // once it is checked
	named        bool
	tensor       *ebb.Tensor
	// Data that came before its description waits here: as elements of a type, or with none as text.
	early     *spool
	earlyType ebb.DType
	count     int
}

type parameters struct {
	Size           *int64 `json:"binary_data_size,omitempty"`
	Binary         *bool  `json:"binary_data,omitempty"`
	AllBinary      bool   `json:"binary_data_output,omitempty"`
	Classification int    `json:"classification,omitempty"`
	SharedMemory   string `json:"shared_memory_region,omitempty"`
}

// A reader reads one message's list of tensors into a scope.
type reader struct {
	scope   *ebb.Scope
	list    string // the key of the tensors
	entries []*entry

	// Check sets an entry's wanted type, or refuses it. Guess returns the only type that one can have, or 0.
	check func(*entry) error
	guess func(*entry) ebb.DType
	// Admit is called before any memory is taken, and other at the message's other keys.
	admit func() error
	other func(s *scanner, key string) error
}

func (r *reader) read(body Body) error {
	head := body.Reader
	if body.Head >= 0 {
		head = io.LimitReader(body, body.Head)
	}
	s := newScanner(head)
	err := s.object(func(key string) error {
		if key != r.list {
			return r.other(s, key)
		}
		return s.list('[', ']', func() error {
			e := new(entry)
			r.entries = append(r.entries, e)
			return r.about(e, r.entry(s, e))
		})
	})
	if err == nil {
		err = s.end()
	}
	if err != nil {
		return err
	}
	return r.readBinary(body)
}

func (r *reader) about(e *entry, err error) error {
	if err == nil {
		return nil
	}
	if !e.named {
		return fmt.Errorf("%s[%d]: %w", r.list, len(r.entries)-1, err)
	}
	return fmt.Errorf("%s %.100q: %w", r.list[:len(r.list)-1], e.Name, err)
}

func (r *reader) entry(s *scanner, e *entry) error {
	err := s.object(func(key string) error {
		switch key {
		case "name":
			e.named = true
			return s.decode(key, &e.Name)
		case "datatype":
			return s.decode(key, &e.Datatype)
		case "shape":
			return s.decode(key, &e.Shape)
		case "parameters":
			return s.decode(key, &e.Parameters)
		case "data":
			return r.data(s, e)
		}
		return s.skip(key)
	})
	if err == nil {
		err = r.describe(e)
	}
	switch hasData, isBinary := e.tensor != nil || e.early != nil, e.Parameters.Size != nil; {
	case err != nil:
		return err
	case e.Parameters.SharedMemory != "":
		return errors.New("the shared memory extension is not supported")
	case hasData == isBinary:
		return errors.New("it must have either data or the parameter binary_data_size")
	case isBinary && (*e.Parameters.Size < 0 || e.sent != ebb.String && *e.Parameters.Size != e.bytes(e.sent)):
		return fmt.Errorf("binary_data_size is %d, which does not fill %s%v", *e.Parameters.Size, e.Datatype, e.Shape)
	case e.early == nil:
		return nil
	case e.earlyType == 0:
		return r.readList(newScanner(e.early), e)
	case e.count != tensor.Shape(e.Shape).Len():
		return e.miscount(e.count)
	}
	return r.fill(e, e.early)
}

func (e *entry) bytes(t ebb.DType) int64 { return int64(tensor.Bytes(t, tensor.Shape(e.Shape).Len())) }

func (e *entry) miscount(count int) error {
	return fmt.Errorf("%d elements do not fill shape %v", count, e.Shape)
}

func (r *reader) describe(e *entry) (err error) {
	if e.wanted != 0 {
		return nil
	}
	if !e.named || e.Datatype == "" || e.Shape == nil {
		return errors.New("it must have a name, a datatype and a shape")
	}
	if e.sent, err = typeOf(e.Datatype); err != nil {
		return err
	}
	if err := cmp.Or(tensor.Shape(e.Shape).Check(), r.check(e)); err != nil {
		return err
	}
	if slices.IndexFunc(r.entries, func(other *entry) bool { return other.Name == e.Name }) < len(r.entries)-1 {
		return errors.New("it is given twice")
	}
	return nil
}

// data reads elements straight into their tensor if all about it is known. Writers that sort keys put them first.
func (r *reader) data(s *scanner, e *entry) (err error) {
	if e.named && e.Datatype != "" && e.Shape != nil {
		if err := r.describe(e); err != nil {
			return err
		}
		return r.readList(s, e)
	}
	if err := r.admit(); err != nil {
		return err
	}
	if e.early, e.earlyType = &(spool{scope: r.scope}), r.guess(e); e.earlyType != 0 {
		e.count, err = s.elements(e.early, e.earlyType, tensor.MaxElements)
		return err
	}
	w := bufio.NewWriter(e.early)
	return cmp.Or(s.copyValue(w.WriteByte), w.Flush())
}

func (r *reader) readList(s *scanner, e *entry) error {
	if err := r.admit(); err != nil {
		return err
	}
	decode := func(w io.Writer) error {
		want := tensor.Shape(e.Shape).Len()
		count, err := s.elements(w, e.sent, want)
		if err == nil && count < want {
			return e.miscount(count)
		}
		return err
	}
	if e.sent == e.wanted && e.sent != ebb.String {
		e.tensor = r.scope.Make(e.sent, e.Shape, func(data []byte) error { return decode(bytes.NewBuffer(data[:0])) })
		return feed.Cause(e.tensor)
	}
	packed := &spool{scope: r.scope}
	if err := decode(packed); err != nil {
		return err
	}
	return r.fill(e, packed)
}

// fill makes an entry's tensor of its binary form.
func (r *reader) fill(e *entry, from io.Reader) error {
	if e.sent == ebb.String {
		return r.fillStrings(e, from)
	}
	var err error
	e.tensor, err = feed.Tensor(r.scope, npy.Stream("the data", e.sent, e.Shape, from), e.wanted)
	return err
}

// Strings pass through the Go heap, so one tensor of them does at a time, and never at a sender's pace.
var stringTurn = make(chan struct{}, 1)

func (r *reader) fillStrings(e *entry, from io.Reader) error {
	packed, spooled := from.(*spool)
	if !spooled {
		packed = &spool{scope: r.scope}
		if _, err := io.Copy(packed, io.LimitReader(from, mostText+1)); err != nil {
			return cutShort(err)
		}
	}
	count := tensor.Shape(e.Shape).Len()
	if packed.size > mostText {
		return fmt.Errorf("its strings are over the limit of %d bytes in all", mostText)
	}
	stringTurn <- struct{}{}
	defer func() { <-stringTurn }()
	rest, err := io.ReadAll(packed)
	var all []string
	for len(all) < count && len(rest) >= 4 && int64(len(rest)-4) >= int64(binary.LittleEndian.Uint32(rest)) {
		end := 4 + binary.LittleEndian.Uint32(rest)
		all, rest = append(all, string(rest[4:end])), rest[end:]
	}
	if err != nil || len(all) < count || len(rest) > 0 {
		return cmp.Or(err, fmt.Errorf("its bytes are not %d strings, each after its length", count))
	}
	e.tensor = ebb.FromStrings(r.scope, all, e.Shape...)
	return feed.Cause(e.tensor)
}

func (r *reader) readBinary(body Body) error {
	if err := r.admit(); err != nil {
		return err
	}
	for _, e := range r.entries {
		if e.tensor != nil {
			continue
		}
		if body.Head < 0 {
			return r.about(e, fmt.Errorf("binary data needs the header %s", HeadLength))
		}
		if err := r.fill(e, io.LimitReader(body, *e.Parameters.Size)); err != nil {
			return r.about(e, err)
		}
	}
	n, err := io.CopyN(io.Discard, body, 1)
	if n > 0 {
		return errors.New("the message goes on after its last tensor")
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return cutShort(err)
}

// ReadReply reads a reply's outputs, and returns their names in order.
func ReadReply(s *ebb.Scope, body Body) (names []string, outputs ebb.Outputs, err error) {
	r := &reader{
		scope: s, list: "outputs", other: (*scanner).skip,
		check: func(e *entry) error {
			e.wanted = e.sent
			return nil
		},
		guess: func(*entry) ebb.DType { return 0 },
		admit: func() error { return nil },
	}
	if err := r.read(body); err != nil {
		return nil, nil, err
	}
	outputs = ebb.Outputs{}
	for _, e := range r.entries {
		names, outputs[e.Name] = append(names, e.Name), e.tensor
	}
	return names, outputs, nil
}
