package jobs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/oip"
	"github.com/ebb/ebb/internal/run"
	"github.com/ebb/ebb/serve/internal/service"
	"github.com/ebb/ebb/text"
)

// Texts is an embedding job. Its JSON is both the job's body and what [SubmitTexts] expects in a file.
type Texts struct {
	Inputs []string `json:"inputs"`
	// Prompt and PromptName replace the model's default prompt, as [text.WithPrompt] and [text.WithPromptName] do.
	Prompt     *string `json:"prompt,omitempty"`
	PromptName *string `json:"prompt_name,omitempty"`
	// Dimensions, unless it is 0, keeps only the first elements of each vector.
	Dimensions int `json:"dimensions,omitempty"`
}

// embeddingQueue names the jobs of an embedding model. No ONNX model has a slash in its name, so none gets them.
func embeddingQueue(model string) string { return model + "/embed" }

// SubmitTexts is like [Submit] for the workers of an embedding model. Each input file holds the JSON of a [Texts].
// Each output gets the arrays "embeddings", with a row for each text, and "truncated", which marks those that lost their ends.
func SubmitTexts(ctx context.Context, conn *nats.Conn, rt *ebb.Runtime, model string, files []File, report func(Progress)) (Progress, error) {
	if model == "" {
		return Progress{}, errors.New("the model has no name")
	}
	read := func(_ *ebb.Scope, input string) (request, error) { return fileRequest(input), nil }
	return (&submission{rt: rt, model: embeddingQueue(model), read: read}).run(ctx, conn, files, report)
}

// A fileRequest is a file of JSON that is sent as it is.
type fileRequest string

func (f fileRequest) Sizes() (head, size int64, err error) {
	info, err := os.Stat(string(f))
	if err != nil {
		return 0, 0, err
	}
	if info.Size() == 0 {
		return 0, 0, errors.New("the file is empty")
	}
	return -1, info.Size(), nil
}

func (f fileRequest) Write(w io.Writer) error {
	file, err := os.Open(string(f))
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(w, file)
	return err
}

func embeddingSource(name string, reloading *service.Reloading[*text.Model]) *source {
	return &source{name: embeddingQueue(name), answer: func(s *ebb.Scope, body oip.Body, _ func(*ebb.Plan)) (*oip.Message, error) {
		model, done := reloading.Use((*run.Scope)(s).Context())
		defer done()
		job, err := readTexts((*run.Scope)(s), body)
		if err != nil {
			return nil, err
		}
		vectors, truncated, err := job.embed(s, model)
		return &oip.Message{Model: name, Tensors: []oip.Named{
			{Name: "embeddings", Tensor: vectors, Binary: true}, {Name: "truncated", Tensor: truncated, Binary: true},
		}}, err
	}}
}

// Decoding and tokenizing take up to this many bytes of Go's heap for each byte of a job.
const heapPerByte = 8

func readTexts(s *run.Scope, body oip.Body) (job Texts, err error) {
	if err := s.Admit(body.Size*heapPerByte, s.Runtime().Config.Budget/2); err != nil {
		return job, err
	}
	if err := s.ChargeHeap(body.Size * heapPerByte); err != nil {
		return job, err
	}
	decoder := json.NewDecoder(body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&job); err != nil {
		return job, fmt.Errorf("its texts: %w", err)
	}
	_, err = io.Copy(io.Discard, body) // a stored object's digest is checked at its end
	return job, err
}

func (t Texts) embed(s *ebb.Scope, model *text.Model) (vectors, truncated *ebb.Tensor, err error) {
	var options []text.Option
	width := model.Dimension()
	if t.Prompt != nil {
		options = append(options, text.WithPrompt(*t.Prompt))
	}
	if t.PromptName != nil {
		options = append(options, text.WithPromptName(*t.PromptName))
	}
	if t.Dimensions != 0 {
		options, width = append(options, text.WithDimension(t.Dimensions)), min(max(t.Dimensions, 0), width)
	}
	if err := (*run.Scope)(s).ChargeHeap(int64(4 * width * len(t.Inputs))); err != nil {
		return nil, nil, err
	}
	rows, cut := make([]float32, 0, width*len(t.Inputs)), make([]bool, 0, len(t.Inputs))
	for e, err := range model.EmbedSeq((*run.Scope)(s).Context(), slices.Values(t.Inputs), options...) {
		if err != nil {
			return nil, nil, err
		}
		rows, cut = append(rows, e.Vector...), append(cut, e.Truncated)
	}
	vectors, truncated = ebb.FromSlice(s, rows, len(cut), width), ebb.FromSlice(s, cut, len(cut))
	return vectors, truncated, cmp.Or(vectors.Err(), truncated.Err())
}
