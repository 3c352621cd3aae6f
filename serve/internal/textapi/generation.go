package textapi

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/text"
	"github.com/ebb/ebb/text/chat"
)

const (
	// maxChoicesAtOnce keeps one request from taking all the places in the model's steps.
	maxChoicesAtOnce = 8
	// Rendering and tokenizing take about this many bytes of Go's heap for each byte of a body. One request
	// does that at a time, so up to unchargedEncoding comes out of the process's fixed overhead.
	encodingPerBodyByte, unchargedEncoding = 32, 2 << 20
	// These are about the bytes that a token takes on Go's heap, in a prompt and in a reply with log-probabilities.
	promptTokenBytes, scoredTokenBytes, alternativeBytes = 12, 128, 16
)

// A Generation is a request for a language model that has been read and checked.
type Generation struct {
	// Stream means that the reply is server-sent events.
	Stream bool

	request      *Request
	model        *text.Generator
	includeUsage bool
	// Each of the prompts gets that many choices.
	prompts []text.Request
	choices int
	// newChoice starts the answer to one of the prompts.
	newChoice func(prompt int, request text.Request) choice
	// These are the members that start a whole reply and a chunk of a stream.
	wholeHead, chunkHead object
	usage                text.TokenCounts
}

// A choice turns the tokens of one answer into the form of its route.
type choice interface {
	// add returns what a token adds to the answer.
	add(context.Context, text.Token) (part, error)
	// whole returns the members of the choice in a reply that is not streamed. Chunks returns them for each chunk of a part.
	whole(part) object
	chunks(part) []object
}

// A part is some or all of an answer.
type part struct {
	chat.Message
	scored []scoredToken
	finish string
	// rewritten counts the tokens of tool calls that had to be written again.
	rewritten int
}

// finishReason is "" until the last token.
func finishReason(finish text.Finish) string {
	if finish == text.FinishBudget {
		return string(text.FinishLength)
	}
	return string(finish)
}

// A GenerationRoute reads a request, and refuses it if it is not valid or can never fit.
type GenerationRoute func(*Request) (*Generation, error)

// encodingTurn is held while a request is rendered and tokenized.
var encodingTurn = make(chan struct{}, 1)

// prepare reads a body into its places, and calls encode to turn them into prompts. The memory for all that is
// charged to r.Reading, so that it does not compete with the answer's pages.
func (r *Request) prepare(s *settings, places members, encode func(*Generation, text.Request) error) (*Generation, error) {
	reading := *r
	reading.Scope = r.Reading
	counted := &countingReader{Reader: r.Body}
	reading.Body = counted
	if err := reading.decode(s.members(places)); err != nil {
		return nil, err
	}
	model, adapter, err := r.chooseGenerator(s.model)
	if err != nil {
		return nil, err
	}
	common, err := s.request(model, adapter)
	if err != nil {
		return nil, err
	}
	if scope := (*run.Scope)(r.Reading); counted.count*encodingPerBodyByte > unchargedEncoding {
		// Encoding stops early in a text that is far too long, so it does not grow with the largest bodies.
		if err := scope.ChargeHeap(min(counted.count*encodingPerBodyByte, scope.Runtime().Config.Budget/4)); err != nil {
			return nil, err
		}
	}
	select {
	case encodingTurn <- struct{}{}:
		defer func() { <-encodingTurn }()
	case <-r.context().Done():
		return nil, context.Cause(r.context())
	}
	g := &Generation{Stream: s.stream, request: r, model: model, includeUsage: s.includeUsage, choices: s.choices}
	return g, encode(g, common)
}

type countingReader struct {
	io.Reader
	count int64
}

func (c *countingReader) Read(data []byte) (int, error) {
	n, err := c.Reader.Read(data)
	c.count += int64(n)
	return n, err
}

// tooLong gives a refusal for length the status and the code by which OpenAI's clients know to shorten a prompt.
func tooLong(parameter string, err error) error {
	if length, is := errors.AsType[*text.LengthError](err); is {
		return &ParameterError{parameter, "context_length_exceeded", length.Error()}
	}
	return err
}

func (g *Generation) setHeads(idPrefix, wholeKind, chunkKind string) {
	id, now := idPrefix+rand.Text(), time.Now().Unix()
	head := func(kind string) object {
		return object{{"id", id}, {"object", kind}, {"created", now}, {"model", g.request.Model}}
	}
	g.wholeHead, g.chunkHead = head(wholeKind), head(chunkKind)
}

// run generates every choice, and passes the parts to use, one at a time. It charges for the bytes that use says it has kept.
func (g *Generation) run(use func(index int, c choice, p part) (kept int, err error)) error {
	heap := &growingCharge{scope: (*run.Scope)(g.request.Scope)}
	for _, prompt := range g.prompts {
		heap.used += int64(len(prompt.Tokens) * promptTokenBytes * min(g.choices, maxChoicesAtOnce))
	}
	if err := heap.add(0); err != nil {
		return err
	}
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(g.request.context())
	group.SetLimit(maxChoicesAtOnce)
	for index := 0; index < len(g.prompts)*g.choices && ctx.Err() == nil; index++ {
		request, isFirst := g.prompts[index/g.choices], index%g.choices == 0
		if request.Seed != nil {
			request.Seed = new(*request.Seed + uint64(index%g.choices))
		}
		c := g.newChoice(index/g.choices, request)
		take := func(token text.Token) error {
			p, err := c.add(ctx, token)
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			token.Usage.CompletionTokens += p.rewritten
			g.count(token, isFirst)
			kept, err := use(index, c, p)
			if err != nil {
				return err
			}
			return heap.add(kept)
		}
		begun := make(chan struct{})
		begin := sync.OnceFunc(func() { close(begun) })
		group.Go(func() error {
			defer begin()
			for token, err := range g.model.Generate(ctx, request) {
				if err == nil {
					begin()
					err = take(token)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
		if isFirst && g.choices > 1 { // the other choices then find the prompt's pages
			<-begun
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return context.Cause(g.request.context())
}

// count adds a choice's tokens to the usage at its end. A prompt counts once, with its first choice.
func (g *Generation) count(token text.Token, isFirstChoice bool) {
	if token.Finish == "" {
		return
	}
	g.usage.CompletionTokens += token.Usage.CompletionTokens
	if isFirstChoice {
		g.usage.PromptTokens += token.Usage.PromptTokens
		g.usage.CachedTokens += token.Usage.CachedTokens
	}
}

func (g *Generation) usageObject() object {
	u := g.usage
	return object{
		{"prompt_tokens", u.PromptTokens}, {"completion_tokens", u.CompletionTokens}, {"total_tokens", u.PromptTokens + u.CompletionTokens},
		{"prompt_tokens_details", object{{"cached_tokens", u.CachedTokens}}},
	}
}

// A growingCharge keeps the budget charged for a part of Go's heap that grows.
type growingCharge struct {
	scope         *run.Scope
	used, charged int64
}

func (c *growingCharge) add(bytes int) error {
	c.used += int64(bytes)
	lacking := c.used - c.charged - unchargedBytes
	if lacking <= 0 {
		return nil
	}
	c.charged += lacking + unchargedBytes
	return c.scope.ChargeHeap(lacking + unchargedBytes)
}

// Collect runs the request, and returns what writes the whole reply.
func (g *Generation) Collect() (write func(io.Writer) error, err error) {
	type answer struct {
		choice
		part
		content, reasoning []byte
	}
	var answers []*answer
	err = g.run(func(index int, c choice, p part) (kept int, _ error) {
		for len(answers) <= index {
			answers, kept = append(answers, &answer{}), kept+512
		}
		a := answers[index]
		a.content, a.reasoning = append(a.content, p.Content...), append(a.reasoning, p.Reasoning...)
		a.choice, a.finish, a.ToolCalls, a.scored = c, p.finish, p.ToolCalls, append(a.scored, p.scored...)
		for _, token := range p.scored {
			kept += scoredTokenBytes + alternativeBytes*len(token.top)
		}
		return kept + 4*(len(p.Content)+len(p.Reasoning)), nil // for the text, its spare capacity and its JSON
	})
	choices := listOf(answers, func(index int, a *answer) any {
		p := a.part
		p.Content, p.Reasoning = string(a.content), string(a.reasoning)
		return object{{"index", index}}.with(a.whole(p)...)
	})
	return func(w io.Writer) error {
		out := bufio.NewWriterSize(w, 16<<10)
		return errors.Join(writeValue(out, g.wholeHead.with(field{"choices", choices}, field{"usage", g.usageObject()})), out.Flush())
	}, err
}

// Events runs the request, and writes each chunk of the reply as a server-sent event. It writes nothing until there is a token.
func (g *Generation) Events(w io.Writer) error {
	out := bufio.NewWriter(w)
	err := g.run(func(index int, c choice, p part) (int, error) {
		for _, members := range c.chunks(p) {
			chunk := g.chunkHead.with(field{"choices", object{{"index", index}}.with(members...).inList()})
			if g.includeUsage {
				chunk = chunk.with(field{"usage", nil})
			}
			if err := writeEvent(out, chunk); err != nil {
				return 0, err
			}
		}
		return 0, out.Flush()
	})
	if err == nil && g.includeUsage {
		err = writeEvent(out, g.chunkHead.with(field{"choices", &Reply{}}, field{"usage", g.usageObject()}))
	}
	if err != nil {
		return err
	}
	_, _ = out.WriteString("data: [DONE]\n\n") // Flush returns its error
	return out.Flush()
}

func writeEvent(out *bufio.Writer, value any) error {
	_, _ = out.WriteString("data: ") // a bufio.Writer keeps its first error for later calls
	if err := writeValue(out, value); err != nil {
		return err
	}
	_, err := out.WriteString("\n\n")
	return err
}
