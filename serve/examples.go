package serve

import (
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/format/oip"
	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/text"
)

// An example is a request for a model, which the status page shows as a command.
type example struct {
	Kind string `json:"kind"`
	Path string `json:"path"`
	Body string `json:"body"`
	// Python, if set, is an expression for a body that is too long to show.
	Python string `json:"python,omitempty"`
}

const (
	maxExampleElements = 64
	// Pictures and sequences often have to be a multiple of some stride, which this is for most models.
	exampleAxis = 32
)

func jsonText(value any) string {
	encoded, _ := json.Marshal(value) // strings and numbers cannot fail
	return string(encoded)
}

func tensorExample(name string, model *ebb.Model) example {
	var spelled, computed []string
	elements := 0
	for _, p := range model.Inputs() {
		shape := append([]int{}, p.Shape...)
		for axis, size := range shape {
			if size < 0 && axis == 0 {
				shape[axis] = 1
			} else if size < 0 {
				shape[axis] = exampleAxis
			}
		}
		datatype, _ := oip.TypeName(p.Type)
		value, count := "1", tensor.Shape(shape).Len()
		if datatype == "BYTES" {
			value = `"a"`
		}
		start := fmt.Sprintf(`{"name":%s,"datatype":%q,"shape":%s,"data":`, jsonText(p.Name), datatype, jsonText(shape))
		spelled = append(spelled, start+"["+strings.Join(slices.Repeat([]string{value}, min(count, maxExampleElements)), ",")+"]}")
		computed, elements = append(computed, fmt.Sprintf("%s[%s]*%d}", start, value, count)), elements+count
	}
	e := example{Kind: "ONNX", Path: "v2/models/" + url.PathEscape(name) + "/infer"}
	if elements > maxExampleElements {
		e.Python = `{"inputs":[` + strings.Join(computed, ",") + "]}"
	} else {
		e.Body = `{"inputs":[` + strings.Join(spelled, ",") + "]}"
	}
	return e
}

func textExample(name string, model *text.Model) example {
	path, members := "predict", `"inputs":"Ada went to Paris."`
	switch model.Kind() {
	case text.Embedder:
		path, members = "v1/embeddings", `"input":"a sentence"`
	case text.Reranker:
		path, members = "rerank", `"query":"a question","texts":["an answer","another"]`
	}
	return example{Kind: string(model.Kind()), Path: path, Body: fmt.Sprintf(`{"model":%s,%s}`, jsonText(name), members)}
}
