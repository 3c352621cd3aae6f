package hub_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ebb/ebb/hub"
)

func ExampleClient_Fetch() {
	dir, err := hub.FromEnvironment().Fetch(context.Background(), "Xenova/all-MiniLM-L6-v2", hub.Files("onnx/model.onnx", "tokenizer.json"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("the files are in", dir)
}
