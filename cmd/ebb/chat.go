package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ebb/ebb/cmd/ebb/internal/textfile"
	"github.com/ebb/ebb/text"
	"github.com/ebb/ebb/text/chat"
)

// Old turns are dropped until the answer has room for this many tokens, or for a quarter of all that fit.
const answerRoom = 1024

const chatHelp = `Ctrl-C stops an answer, /clear starts again, and /exit or Ctrl-D leaves. A line that ends with \ goes on.`

var errInterrupted = errors.New("the answer was stopped")

func chatCommand(common *commonFlags) *cobra.Command {
	var f answerFlags
	command := &cobra.Command{
		Use:     "chat MODEL",
		Short:   "Hold a conversation with a language model",
		Long:    "Hold a conversation with a language model, a message on each line.\n" + chatHelp,
		Example: "  ebb chat HuggingFaceTB/SmolLM2-135M-Instruct --quantize q8 --budget 256MiB\n  ebb chat Qwen/Qwen3-0.6B-GGUF:Q8_0 --switch enable_thinking=false",
		Args:    cobra.ExactArgs(1),
		RunE: reportAsFailure(func(c *cobra.Command, args []string) error {
			return f.withAnswerer(c, common, args[0], func(a *answerer) error {
				if _, err := a.model.Template(); err != nil {
					return fmt.Errorf("%s: %w. Use ebb generate --raw to continue a text", args[0], err)
				}
				plan, err := a.model.Plan(c.Context(), 0)
				if err != nil {
					return err
				}
				s := &chatSession{answerer: a, conversation: f.conversation(), limit: plan.MaxTokens, input: c.InOrStdin()}
				s.kept = len(s.conversation.Messages)
				if err := s.run(c.Context()); err != nil {
					return err
				}
				result := map[string]any{"messages": append([]chat.Message{}, s.conversation.Messages...), "dropped_turns": s.dropped, "peak_bytes": a.rt.Stats().Peak}
				return common.report(c, result, func(io.Writer) {})
			})
		}),
	}
	f.register(command.Flags())
	return command
}

type chatSession struct {
	*answerer
	conversation chat.Conversation
	// kept is how many messages at the start are never dropped, and limit is the most tokens of a prompt with its answer.
	kept, limit, dropped int
	input                io.Reader
	interrupts           chan os.Signal
}

func (s *chatSession) run(ctx context.Context) error {
	signal.Reset(os.Interrupt) // which would otherwise end ctx
	s.interrupts = make(chan os.Signal, 1)
	signal.Notify(s.interrupts, os.Interrupt)
	defer signal.Stop(s.interrupts)
	interactive := isTerminal(s.input)
	if interactive {
		s.note("%s", chatHelp)
		// The reader would otherwise wait for three bytes, to look for a byte order mark.
		s.input = io.MultiReader(strings.NewReader("\ufeff"), s.input)
	}
	lines := textfile.NewReader(s.input, false)
	var refused error
	for {
		if interactive {
			fmt.Fprint(s.notes, "> ")
		}
		message, err := s.nextMessage(ctx, lines)
		switch command := strings.TrimSpace(message); {
		case errors.Is(err, io.EOF) || command == "/exit":
			if interactive && err != nil {
				fmt.Fprintln(s.notes)
			}
			return refused
		case err != nil:
			return err
		case command == "/clear":
			s.conversation.Messages = s.conversation.Messages[:s.kept]
		case command != "":
			err = s.turn(ctx, message)
		}
		if errors.Is(err, text.ErrTooLong) { // a shorter message may still be answered
			s.note("%v", err)
			if !interactive {
				refused = errors.New("a message was too long to answer")
			}
		} else if err != nil {
			return err
		}
	}
}

// nextMessage returns [io.EOF] at the end of the input, and at Ctrl-C.
func (s *chatSession) nextMessage(ctx context.Context, lines *textfile.Reader) (string, error) {
	var message string
	done := make(chan error, 1)
	go func() { // reading cannot be cancelled, so this is left behind if the session ends first
		var err error
		message, err = readMessage(lines)
		done <- err
	}()
	select {
	case err := <-done:
		return message, err
	case <-s.interrupts:
		return "", io.EOF
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

func readMessage(lines *textfile.Reader) (string, error) {
	var message strings.Builder
	for message.Len() <= textfile.MaxWholeBytes {
		next, err := lines.Next(1, 1)
		if err != nil || len(next) == 0 && message.Len() == 0 {
			return "", cmp.Or(err, io.EOF)
		}
		line, goesOn := strings.CutSuffix(strings.Join(next, ""), `\`)
		message.WriteString(line)
		if !goesOn {
			return message.String(), nil
		}
		message.WriteByte('\n')
	}
	return "", fmt.Errorf("a message is over the limit of %d bytes", textfile.MaxWholeBytes)
}

// turn answers one message. If that is refused, the conversation stays as it was.
func (s *chatSession) turn(ctx context.Context, message string) error {
	c := s.conversation
	c.Messages = append(slices.Clone(c.Messages), chat.Message{Role: "user", Content: message})
	prompt, dropped, err := s.fit(&c)
	if err != nil {
		return err
	}
	request := s.request
	request.Tokens = prompt.IDs
	if err := s.model.Check(ctx, request); err != nil {
		return err
	}
	if dropped > 0 {
		holder := "the budget"
		if s.limit == s.model.ContextLength() {
			holder = "the model's context"
		}
		s.dropped += dropped
		s.note("dropped the oldest %s, since %s holds %d tokens", plural(dropped, "turn"), holder, s.limit)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		select {
		case <-s.interrupts:
			cancel(errInterrupted)
		case <-ctx.Done():
		}
	}()
	result, err := s.write(ctx, prompt.IDs, prompt.NewParser())
	cancel(nil)
	<-watched
	if errors.Is(err, errInterrupted) {
		s.note("%v", errInterrupted)
	} else if err != nil {
		return err
	}
	c.Messages = append(c.Messages, chat.Message{Role: "assistant", Content: result.Text, Reasoning: result.Reasoning})
	s.conversation = c
	return nil
}

// fit drops the oldest turns of a conversation, each a message with its answer, until its next answer has room.
func (s *chatSession) fit(c *chat.Conversation) (prompt *chat.Prompt, dropped int, err error) {
	room := min(cmp.Or(s.request.MaxTokens, answerRoom), max(s.limit/4, 1))
	for ; ; dropped++ {
		prompt, err = s.model.EncodeChat(*c)
		if err != nil || len(prompt.IDs)+room <= s.limit || len(c.Messages) == s.kept+1 {
			return prompt, dropped, err
		}
		c.Messages = slices.Delete(c.Messages, s.kept, s.kept+2)
	}
}

func plural(count int, noun string) string {
	if count == 1 {
		return noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}
