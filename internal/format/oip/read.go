package oip

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/ebb/ebb/internal/format/feed"
	"github.com/ebb/ebb/internal/format/npy"
	"github.com/ebb/ebb/internal/ir/tensor"
)

// Body is a message to read.
type Body struct {
	io.Reader
	// Head is the length of the JSON before the binary data, and Size is the total length. Each is -1 if unknown.
	// A request whose Head is 0 is nothing but the data of its one input.
	Head, Size int64
}

// An entry is a tensor as the JSON describes it.
type entry struct {
	Name       string     `json:"name"`
	Datatype   string     `json:"datatype,omitempty"`
	Shape      []int      `json:"shape"`
	Parameters parameters `json:"parameters,omitzero"`

	sent, wanted tensor.DType // the types on the wire and in memory, set by describe
	named        bool
	loaded       bool // its tensor has been created
	// Data that arrives before the name, datatype and shape is buffered in early: as count
	// elements of earlyType if only one type is possible, and otherwise as JSON text.
	early     io.ReadWriter
	earlyType tensor.DType
	count     int
}

type parameters struct {
	Size           *int64 `json:"binary_data_size,omitempty"`
	Binary         *bool  `json:"binary_data,omitempty"`
	AllBinary      bool   `json:"binary_data_output,omitempty"`
	Strict         bool   `json:"strict_json,omitempty"`
	Classification int    `json:"classification,omitempty"`
	SharedMemory   string `json:"shared_memory_region,omitempty"`
}

// A reader reads one message's list of tensors. Its functions are what differs between a request and a reply.
type reader[T feed.Tensor] struct {
	alloc   Allocator[T]
	list    string // the JSON key of the list: "inputs" or "outputs"
	entries []*entry
	tensors map[string]T // those of the entries whose data has been read

	check    func(*entry) error                 // sets an entry's wanted type, or refuses the entry
	onlyType func(*entry) tensor.DType          // returns the only type that an entry can have, or 0
	admit    func() error                       // is called before any memory is allocated
	otherKey func(s *scanner, key string) error // reads the value of any key other than list

	headRead bool // all the JSON has been read
}

func (r *reader[T]) names() (names []string) {
	for _, e := range r.entries {
		names = append(names, e.Name)
	}
	return names
}

// store records the result of creating an entry's tensor.
func (r *reader[T]) store(e *entry, t T, err error) error {
	r.tensors[e.Name], e.loaded = t, true
	return err
}

func (r *reader[T]) read(body Body) error {
	head := body.Reader
	if body.Head >= 0 {
		head = io.LimitReader(body, body.Head)
	}
	s := newScanner(head)
	err := s.object(func(key string) error {
		if key != r.list {
			return r.otherKey(s, key)
		}
		return s.list('[', ']', func() error {
			e := new(entry)
			r.entries = append(r.entries, e)
			return r.wrapError(e, r.entry(s, e))
		})
	})
	if err == nil {
		err = s.end()
	}
	if err != nil {
		return err
	}
	r.headRead = true
	return r.readBinary(body)
}

// wrapError adds to an error which tensor it is about.
func (r *reader[T]) wrapError(e *entry, err error) error {
	if err == nil {
		return nil
	}
	if !e.named {
		return fmt.Errorf("%s[%d]: %w", r.list, len(r.entries)-1, err)
	}
	return fmt.Errorf("%s %.100q: %w", r.list[:len(r.list)-1], e.Name, err)
}

func (r *reader[T]) entry(s *scanner, e *entry) error {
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
	switch hasData, isBinary := e.loaded || e.early != nil, e.Parameters.Size != nil; {
	case err != nil:
		return err
	case e.Parameters.SharedMemory != "":
		return errors.New("the shared memory extension is not supported")
	case hasData == isBinary:
		return errors.New("it must have either data or the parameter binary_data_size")
	case isBinary && (*e.Parameters.Size < 0 || e.sent != tensor.String && *e.Parameters.Size != e.bytes(e.sent)):
		return fmt.Errorf("binary_data_size is %d, which does not fill %s%v", *e.Parameters.Size, e.Datatype, e.Shape)
	case e.early == nil:
		return nil
	case e.earlyType == 0:
		return r.readList(newScanner(e.early), e)
	case e.count != tensor.Shape(e.Shape).Len():
		return e.errWrongCount(e.count)
	}
	return r.fill(e, e.early)
}

func (e *entry) bytes(t tensor.DType) int64 {
	return int64(tensor.Bytes(t, tensor.Shape(e.Shape).Len()))
}

func (e *entry) errWrongCount(count int) error {
	return fmt.Errorf("%d elements do not fill shape %v", count, e.Shape)
}

// describe validates an entry's name, datatype and shape. Calling it again does nothing.
func (r *reader[T]) describe(e *entry) (err error) {
	if e.wanted != 0 {
		return nil
	}
	if !e.named || e.Datatype == "" || e.Shape == nil {
		return errors.New("it must have a name, a datatype and a shape")
	}
	e.sent, err = typeOf(e.Datatype)
	if err != nil {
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

// data reads an entry's elements. They go straight into the tensor if its name, datatype and shape
// are known. Clients that sort their keys send the data first, and then it has to be buffered.
func (r *reader[T]) data(s *scanner, e *entry) (err error) {
	if e.named && e.Datatype != "" && e.Shape != nil {
		if err := r.describe(e); err != nil {
			return err
		}
		return r.readList(s, e)
	}
	if err := r.admit(); err != nil {
		return err
	}
	e.early, e.earlyType = &spool[T]{alloc: r.alloc.Allocator}, r.onlyType(e)
	if e.earlyType != 0 {
		e.count, err = s.elements(e.early, e.earlyType, tensor.MaxElements)
		return err
	}
	w := bufio.NewWriter(e.early)
	return cmp.Or(s.copyValue(w.WriteByte), w.Flush())
}

func (r *reader[T]) readList(s *scanner, e *entry) error {
	if err := r.admit(); err != nil {
		return err
	}
	decode := func(w io.Writer) error {
		want := tensor.Shape(e.Shape).Len()
		count, err := s.elements(w, e.sent, want)
		if err == nil && count < want {
			return e.errWrongCount(count)
		}
		return err
	}
	if e.sent == e.wanted && e.sent != tensor.String {
		t, err := r.alloc.Make(e.sent, e.Shape, func(data []byte) error { return decode(bytes.NewBuffer(data[:0])) })
		return r.store(e, t, err)
	}
	packed := &spool[T]{alloc: r.alloc.Allocator}
	if err := decode(packed); err != nil {
		return err
	}
	return r.fill(e, packed)
}

// fill creates an entry's tensor from its binary form.
func (r *reader[T]) fill(e *entry, from io.Reader) error {
	if e.sent == tensor.String {
		return r.fillStrings(e, from)
	}
	t, err := r.alloc.FromArray(npy.Stream("the data", e.sent, e.Shape, from), e.wanted)
	return r.store(e, t, err)
}

func (r *reader[T]) readBinary(body Body) error {
	if err := r.admit(); err != nil {
		return err
	}
	for _, e := range r.entries {
		if e.loaded {
			continue
		}
		if body.Head < 0 {
			return r.wrapError(e, fmt.Errorf("binary data needs the header %s", HeadLength))
		}
		if err := r.fill(e, io.LimitReader(body, *e.Parameters.Size)); err != nil {
			return r.wrapError(e, err)
		}
	}
	n, err := io.CopyN(io.Discard, body, 1)
	if n > 0 {
		return errors.New("the message has extra bytes after its last tensor")
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return truncatedAtEOF(err)
}

// ReadReply reads a reply's outputs, and returns them with their names in order.
func ReadReply[T feed.Tensor](alloc Allocator[T], body Body) (names []string, outputs map[string]T, err error) {
	r := &reader[T]{
		alloc: alloc, list: "outputs", tensors: map[string]T{}, otherKey: (*scanner).skip,
		check: func(e *entry) error {
			e.wanted = e.sent
			return nil
		},
		onlyType: func(*entry) tensor.DType { return 0 },
		admit:    func() error { return nil },
	}
	if err := r.read(body); err != nil {
		return nil, nil, err
	}
	return r.names(), r.tensors, nil
}
