// Search indexes the .txt and .md files in a folder, and finds the passages that answer a question.
// One model embeds every passage, which is fast enough for all of them, and a second one reranks the
// nearest few, which is more exact. Both share one budget, and come from the Hugging Face hub.
//
//	go run ./examples/search docs "how do I limit the memory?"
//
// With no question on the command line, it answers each line of standard input.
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
	"strings"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/text"
)

var (
	embedderName = flag.String("embedder", "sentence-transformers/all-MiniLM-L6-v2", "the name or folder of the model that embeds")
	rerankerName = flag.String("reranker", "cross-encoder/ms-marco-MiniLM-L6-v2", "the name or folder of the model that reranks")
	top          = flag.Uint("top", 3, "how many passages to print")
)

func main() {
	flag.Parse()
	if flag.NArg() == 0 {
		log.Fatal("usage: search [flags] FOLDER [QUESTION]")
	}
	questions := io.Reader(os.Stdin)
	if flag.NArg() > 1 {
		questions = strings.NewReader(strings.Join(flag.Args()[1:], " "))
	}
	rt, err := ebb.New(ebb.WithBudget(128 * ebb.MiB))
	if err == nil {
		err = errors.Join(answer(context.Background(), rt, flag.Arg(0), questions, os.Stdout), rt.Close())
	}
	if err != nil {
		log.Fatal(err)
	}
}

func answer(ctx context.Context, rt *ebb.Runtime, folder string, questions io.Reader, out io.Writer) error {
	passages, err := readPassages(os.DirFS(folder))
	if err != nil {
		return fmt.Errorf("%s: %w", folder, err)
	}
	embedder, err := text.Load(ctx, rt, *embedderName)
	if err != nil {
		return err
	}
	defer embedder.Close()
	reranker, err := text.Load(ctx, rt, *rerankerName)
	if err != nil {
		return err
	}
	defer reranker.Close()
	index, err := newIndex(ctx, embedder, reranker, passages)
	if err != nil {
		return err
	}
	lines := bufio.NewScanner(questions)
	for lines.Scan() {
		matches, err := index.search(ctx, lines.Text(), int(*top))
		if err != nil {
			return err
		}
		for _, m := range matches {
			fmt.Fprintf(out, "%s:%d (%.3f)\n    %.300s\n", m.file, m.line, m.score, strings.Join(strings.Fields(m.text), " "))
		}
	}
	return lines.Err()
}
