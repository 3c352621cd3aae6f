package serve_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/serve"
)

func ExampleNew() {
	rt, err := ebb.New(ebb.WithBudget(64 * ebb.MiB))
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()
	model, err := rt.Load(context.Background(), "../internal/format/demo/figures.onnx")
	if err != nil {
		log.Fatal(err)
	}
	handler, err := serve.New(rt, map[string]*ebb.Model{"figures": model}, serve.Config{})
	if err != nil {
		log.Fatal(err)
	}

	reply := httptest.NewRecorder() // or else http.ListenAndServe("localhost:8000", handler)
	handler.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/v2/models/figures/ready", nil))
	fmt.Println(reply.Code, reply.Body)
	// Output: 200 {"name":"figures","ready":true}
}
