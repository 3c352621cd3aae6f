// Handler puts a classifier inside an HTTP handler of your own. Requests wait for the budget,
// and one whose client leaves is cancelled.
//
// It takes any model whose input is pictures of a fixed size with values from 0 to 1, such as
// the one that the lenet example trains:
//
//	go run ./examples/lenet -o lenet.onnx
//	go run ./examples/handler -model lenet.onnx &
//	curl --data-binary @picture.png localhost:8080/classify
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"image"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/data"
)

// A picture is decoded on the Go heap, outside the budget, so it is limited here.
const maxBytes, maxPixels, maxConcurrent = 4 << 20, 4 << 20, 4

type classifier struct {
	rt    *ebb.Runtime
	model *ebb.Model
	shape []int
	slots chan struct{}
}

func newClassifier(rt *ebb.Runtime, model *ebb.Model) (*classifier, error) {
	inputs := model.Inputs()
	if len(inputs) != 1 || len(inputs[0].Shape) != 4 || slices.Contains(inputs[0].Shape[1:], -1) {
		return nil, fmt.Errorf("the model takes %v, and not pictures of one size", inputs)
	}
	return &classifier{rt, model, inputs[0].Shape, make(chan struct{}, maxConcurrent)}, nil
}

func (c *classifier) classify(s *ebb.Scope, body io.Reader) ([]float32, error) {
	file, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	if size, _, _ := image.DecodeConfig(bytes.NewReader(file)); size.Width*size.Height > maxPixels {
		return nil, fmt.Errorf("%w for %dx%d pixels", ebb.ErrTooLarge, size.Width, size.Height)
	}
	picture, err := data.DecodePicture(bytes.NewReader(file))
	if err != nil {
		return nil, err
	}
	scores, err := c.model.Call(s, data.Pixels(s, picture, c.shape[1], c.shape[2], c.shape[3]).Move())
	if err != nil {
		return nil, err
	}
	return ebb.ToSlice[float32](scores[0])
}

func (c *classifier) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	case <-r.Context().Done():
		return
	}
	s := c.rt.Scope(r.Context())
	defer s.Close() // frees the request's tensors, whatever happened
	switch scores, err := c.classify(s, http.MaxBytesReader(w, r.Body, maxBytes)); {
	case errors.Is(err, ebb.ErrBusy):
		w.Header().Set("Retry-After", "1")
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	case errors.Is(err, ebb.ErrTooLarge):
		http.Error(w, err.Error(), http.StatusRequestEntityTooLarge)
	case err != nil:
		http.Error(w, err.Error(), http.StatusBadRequest)
	default:
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(map[string]any{"class": slices.Index(scores, slices.Max(scores)), "scores": scores}) // this fails only if the client has gone
	}
}

func run(rt *ebb.Runtime, file, address string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	model, err := rt.Load(ctx, file)
	if err != nil {
		return err
	}
	handler, err := newClassifier(rt, model)
	if err != nil {
		return err
	}
	http.Handle("POST /classify", handler)
	server, failed := &http.Server{Addr: address, ReadTimeout: time.Minute}, make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	log.Print("listening on ", address)
	select {
	case err = <-failed:
		return err
	case <-ctx.Done():
		return server.Shutdown(context.Background()) // before the runtime closes
	}
}

func main() {
	model, address := flag.String("model", "lenet.onnx", "an ONNX `file`"), flag.String("addr", "localhost:8080", "where to listen")
	flag.Parse()
	rt, err := ebb.New(ebb.WithBudget(128*ebb.MiB), ebb.WithWait(5*time.Second))
	if err == nil {
		err = errors.Join(run(rt, *model, *address), rt.Close())
	}
	if err != nil {
		log.Fatal(err)
	}
}
