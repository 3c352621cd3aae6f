// Generate answers a question with a language model from the Hugging Face hub, inside a memory budget.
//
//	go run ./examples/generate "Why does the tide go out?"
//
// With no question on the command line, it answers each line of standard input, as one conversation.
// The earlier turns stay in the model's cache, so each turn reads only its new tokens.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"strings"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/text"
	"github.com/ebb/ebb/text/chat"
)

var (
	modelName = flag.String("model", "HuggingFaceTB/SmolLM2-135M-Instruct", "the name, folder or GGUF file of the model")
	maxTokens = flag.Int("tokens", 200, "the most tokens of an answer")
	budget    = flag.Int64("budget", 320, "the budget in MiB")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	questions := io.Reader(os.Stdin)
	if flag.NArg() > 0 {
		questions = strings.NewReader(strings.Join(flag.Args(), " "))
	}
	rt, err := ebb.New(ebb.WithBudget(*budget * ebb.MiB))
	if err == nil {
		err = errors.Join(converse(context.Background(), rt, questions, os.Stdout), rt.Close())
	}
	if err != nil {
		log.Fatal(err)
	}
}

func converse(ctx context.Context, rt *ebb.Runtime, questions io.Reader, out io.Writer) error {
	model, err := text.LoadGenerator(ctx, rt, *modelName)
	if err != nil {
		return err
	}
	if warning, _ := model.Warning(ctx); warning != "" { // the first request would have the same error
		log.Print(warning)
	}
	var conversation chat.Conversation
	lines := bufio.NewScanner(questions)
	for lines.Scan() {
		conversation.Messages = append(conversation.Messages, chat.Message{Role: "user", Content: lines.Text()})
		answer, err := reply(ctx, model, &conversation, out)
		if err != nil {
			return err
		}
		conversation.Messages = append(conversation.Messages, chat.Message{Role: "assistant", Content: answer})
	}
	return lines.Err()
}

// reply prints an answer while it is being written. An interrupt ends the answer, and not the program.
func reply(ctx context.Context, model *text.Generator, conversation *chat.Conversation, out io.Writer) (string, error) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt)
	defer stop()
	var answer strings.Builder
	var usage text.TokenCounts
	for token, err := range model.Generate(ctx, text.Request{Chat: conversation, MaxTokens: *maxTokens}) {
		if ctx.Err() != nil {
			break
		}
		if err != nil {
			return "", err
		}
		fmt.Fprint(out, token.Text)
		answer.WriteString(token.Text)
		usage = token.Usage
	}
	fmt.Fprintf(out, "\n(%d of %d tokens were cached, and %d were written)\n", usage.CachedTokens, usage.PromptTokens, usage.CompletionTokens)
	return answer.String(), nil
}
