// Package textapi answers requests for text models in the formats of OpenAI's API and of Hugging
// Face's Text Embeddings Inference (TEI). It knows nothing of connections, queues or time limits.
package textapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"slices"
	"unicode/utf8"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/text"
)

const (
	// maxTexts is the most texts in one request, as in OpenAI's API.
	maxTexts = 2048
	// A body may be one part in bodyShare of the budget, within these bounds.
	bodyShare, minBodyLimit, maxBodyLimit = 32, 64 << 10, 8 << 20
	// Decoding and tokenizing take up to this many bytes of Go's heap for each byte of a body.
	heapPerBodyByte = 8
	// A request's first bytes of the heap come out of the part of the budget that the server keeps for connections.
	unchargedBytes = 128 << 10
)

// ErrNoModel is in the error of a request for a model that the server does not have.
var ErrNoModel = errors.New("there is no such model")

// Models are a server's text models, by name.
type Models map[string]*text.Model

// Request is one request, and the memory that it holds until its reply is sent.
type Request struct {
	Models     Models
	Generators Generators
	Scope      *ebb.Scope
	// Reading is the scope of a [GenerationRoute] for its body. The caller closes it once the route returns.
	Reading *ebb.Scope
	Body    io.Reader
	// Size is the length of the body, or -1 if that is not known.
	Size int64
	// Model names the model, unless the body does. Once a route has chosen one, it is that one's name.
	Model string
	// Chosen means that Model is one of Models.
	Chosen bool
}

// A Route reads a request and runs it.
type Route func(*Request) (*Reply, error)

func (r *Request) context() context.Context { return (*run.Scope)(r.Scope).Context() }

// charge waits until the budget can be charged for some of Go's heap, and leaves half of it for running the model.
func (r *Request) charge(bytes int64) error {
	if bytes <= unchargedBytes {
		return nil
	}
	s := (*run.Scope)(r.Scope)
	if err := s.Admit(bytes, s.Runtime().Config.Budget/2); err != nil {
		return err
	}
	return s.ChargeHeap(bytes)
}

// decode reads the body into a struct. A large body stays in its socket until it has been charged.
func (r *Request) decode(into any) error {
	limit := min(max((*run.Scope)(r.Scope).Runtime().Config.Budget/bodyShare, minBodyLimit), maxBodyLimit)
	if r.Size > limit {
		return bodyTooLarge(limit)
	}
	var body bytes.Buffer
	_, err := io.CopyN(&body, r.Body, unchargedBytes/heapPerBodyByte+1)
	if err == nil {
		size := r.Size
		if size < 0 {
			size = limit
		}
		if err := r.charge(size * heapPerBodyByte); err != nil {
			return err
		}
		_, err = body.ReadFrom(http.MaxBytesReader(nil, io.NopCloser(r.Body), limit-int64(body.Len())))
	}
	if _, tooLong := errors.AsType[*http.MaxBytesError](err); tooLong {
		return bodyTooLarge(limit)
	} else if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if !utf8.Valid(body.Bytes()) { // which package json would silently repair
		return errors.New("the body is not UTF-8")
	}
	err = json.Unmarshal(body.Bytes(), into)
	if wrong, is := errors.AsType[*json.UnmarshalTypeError](err); is && wrong.Field != "" {
		return fmt.Errorf("the member %q cannot be a JSON %s", path.Ext("." + wrong.Field)[1:], wrong.Value)
	} else if is {
		return fmt.Errorf("the body is not a JSON object, but a JSON %s", wrong.Value)
	} else if _, malformed := errors.AsType[*json.SyntaxError](err); malformed {
		return fmt.Errorf("the body is not a JSON object: %w", err)
	}
	return err
}

func bodyTooLarge(limit int64) error {
	return fmt.Errorf("%w: this server's budget allows %d bytes", &http.MaxBytesError{Limit: limit}, limit)
}

// Names returns the sorted names of the models of some kinds, or of all if none is given.
func (all Models) Names(kinds ...text.Kind) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool {
		return kinds != nil && !slices.Contains(kinds, all[name].Kind())
	})
}

// choose returns the model that a request names. If it names none, there must be just one of a suitable kind.
func (r *Request) choose(name string, kinds ...text.Kind) (*text.Model, error) {
	if name == "" {
		name = r.Model
	}
	switch suitable := r.Models.Names(kinds...); {
	case name == "" && len(suitable) == 1:
		name = suitable[0]
	case name == "" && len(suitable) > 1:
		return nil, fmt.Errorf(`say which of the models %q to use, with "model" in the body or ?model= in the URL`, suitable)
	case name == "":
		return nil, fmt.Errorf("%w: this route needs %s", ErrNoModel, describeKinds(kinds))
	case r.Models[name] == nil && r.Generators.baseOf(name) != "":
		return nil, fmt.Errorf("the model %q is a language model, and this route needs %s", name, describeKinds(kinds))
	case r.Models[name] == nil:
		return nil, fmt.Errorf("%w: %.100q is not among %q", ErrNoModel, name, r.Models.Names())
	case !slices.Contains(suitable, name):
		return nil, fmt.Errorf("the model %q is of kind %q, and this route needs %q", name, r.Models[name].Kind(), kinds)
	}
	r.Model, r.Chosen = name, true
	return r.Models[name], nil
}

func describeKinds(kinds []text.Kind) string {
	if len(kinds) == 0 {
		return "a text encoder"
	}
	return fmt.Sprintf("one of kind %q", kinds)
}

// expect checks that a request has texts, and charges for their results of that many bytes each.
func (r *Request) expect(count, bytesEach int) error {
	if count == 0 {
		return errCount
	}
	return r.charge(int64(count) * int64(bytesEach))
}
