package textapi

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/ebb/ebb/internal/ir/tensor"
	"github.com/ebb/ebb/text"
)

// Embeddings is OpenAI's POST /v1/embeddings.
func Embeddings(r *Request) (*Reply, error) {
	var body struct {
		Model         string          `json:"model"`
		Input         json.RawMessage `json:"input"`
		Format        string          `json:"encoding_format"`
		Dimensions    *int            `json:"dimensions"`
		SpecialAsText bool            `json:"special_tokens_as_text"`
	}
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	m, err := r.choose(body.Model, text.Embedder)
	if err != nil {
		return nil, err
	}
	if body.Format != "" && body.Format != "float" && body.Format != "base64" {
		return nil, fmt.Errorf(`the encoding_format must be "float" or "base64", not %.40q`, body.Format)
	}
	options, err := (&parameters{Dimensions: body.Dimensions, SpecialAsText: body.SpecialAsText}).options()
	if err != nil {
		return nil, err
	}
	embeddings, err := r.embedInput(m, body.Input, options)
	if err != nil {
		return nil, err
	}
	reply := listOf(embeddings, func(i int, e text.Embedding) any {
		item := map[string]any{"object": "embedding", "index": i, "embedding": e.Vector}
		if body.Format == "base64" {
			item["embedding"] = tensor.Raw(e.Vector) // which JSON writes as base64
		}
		if e.Truncated {
			item["truncated"] = true
		}
		return item
	})
	for _, e := range embeddings {
		reply.count(e.Usage)
	}
	name, err := json.Marshal(r.Model)
	reply.before = `{"object":"list","data":`
	reply.after = fmt.Sprintf(`,"model":%s,"usage":{"prompt_tokens":%d,"total_tokens":%[2]d}}`, name, reply.Tokens)
	return reply, err
}

// embedInput embeds a string, a list of strings, a list of tokens or a list of such lists.
func (r *Request) embedInput(m *text.Model, input json.RawMessage, options []text.Option) ([]text.Embedding, error) {
	var strings texts
	switch err := strings.UnmarshalJSON(input); {
	case err == nil:
		return r.embed(m, strings, options)
	case errors.Is(err, errCount):
		return nil, err
	}
	tokens, err := decodeTokens(input)
	if err != nil {
		return nil, explain(err, errors.New(`the "input" must be a string, a list of tokens, or a list of either`))
	}
	if err := r.expect(len(tokens), embeddingBytes(m)); err != nil {
		return nil, err
	}
	return m.EmbedTokens(r.context(), tokens, options...)
}

// Describe returns a model as OpenAI's /v1/models lists it.
func (all Models) Describe(name string) map[string]any {
	m := all[name]
	return map[string]any{"id": name, "object": "model", "created": 0, "owned_by": "ebb", "kind": m.Kind(), "max_tokens": m.MaxTokens()}
}
