// Command goclient checks a server's language model "m" with OpenAI's Go client. Its argument is the server's URL.
// It is a module of its own, so that programs which import ebb do not depend on that client.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"net/http"
	"os"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

func expect(holds bool, what string, got any) {
	if !holds {
		log.Panicf("%s: got %+v", what, got)
	}
}

func accumulate(ctx context.Context, client openai.Client, request openai.ChatCompletionNewParams) *openai.ChatCompletion {
	request.StreamOptions.IncludeUsage = openai.Bool(true)
	var all openai.ChatCompletionAccumulator
	stream := client.Chat.Completions.NewStreaming(ctx, request)
	for stream.Next() {
		expect(all.AddChunk(stream.Current()), "a chunk belongs to its stream", stream.Current())
	}
	return must(&all.ChatCompletion, stream.Err())
}

func main() {
	ctx := context.Background()
	client := openai.NewClient(option.WithBaseURL(os.Args[1]+"/v1/"), option.WithAPIKey("secret"), option.WithMaxRetries(0))
	expect(must(client.Models.List(ctx)).Data[0].ID == "m", "the model is listed", nil)

	request := openai.ChatCompletionNewParams{
		Model: "m", Messages: []openai.ChatCompletionMessageParamUnion{openai.DeveloperMessage("Be brief."), openai.UserMessage("Hi")},
		Seed: openai.Int(1), MaxCompletionTokens: openai.Int(40), N: openai.Int(2), Logprobs: openai.Bool(true), TopLogprobs: openai.Int(2),
	}
	whole, streamed := must(client.Chat.Completions.New(ctx, request)), accumulate(ctx, client, request)
	expect(len(whole.Choices) == 2 && whole.Usage.TotalTokens == streamed.Usage.TotalTokens, "the usage is the same in a stream", streamed.Usage)
	for i, choice := range whole.Choices {
		other := streamed.Choices[i]
		expect(choice.Message.Content == other.Message.Content && choice.FinishReason == other.FinishReason, "a stream has the same words", other)
		expect(len(choice.Logprobs.Content) == len(other.Logprobs.Content) && len(choice.Logprobs.Content[0].TopLogprobs) == 2, "log-probabilities", other.Logprobs)
	}

	request.N, request.MaxCompletionTokens, request.ToolChoice.OfAuto = openai.Int(1), openai.Int(200), openai.String("required")
	request.Tools = []openai.ChatCompletionToolUnionParam{openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{
		Name: "light", Parameters: map[string]any{"type": "object", "properties": map[string]any{"on": map[string]any{"type": "boolean"}}, "required": []string{"on"}},
	})}
	called := accumulate(ctx, client, request).Choices[0]
	expect(called.FinishReason == "tool_calls" && len(called.Message.ToolCalls) == 1, "a required call", called)
	var arguments struct{ On *bool }
	call := called.Message.ToolCalls[0]
	expect(json.Unmarshal([]byte(call.Function.Arguments), &arguments) == nil && arguments.On != nil, "its arguments", call)
	request.Messages = append(request.Messages, called.Message.ToParam(), openai.ToolMessage("done", call.ID))
	expect(must(client.Chat.Completions.New(ctx, request)).Usage.PromptTokensDetails.CachedTokens > 0, "the next turn finds its start in the cache", nil)

	completion := must(client.Completions.New(ctx, openai.CompletionNewParams{
		Model: "m", Prompt: openai.CompletionNewParamsPromptUnion{OfString: openai.String("abc")}, Echo: openai.Bool(true), Logprobs: openai.Int(1), MaxTokens: openai.Int(0),
	})).Choices[0]
	expect(completion.Text == "abc" && len(completion.Logprobs.TokenLogprobs) == 3, "a scored prompt", completion)

	request.Model = "other"
	_, err := client.Chat.Completions.New(ctx, request)
	refusal, is := errors.AsType[*openai.Error](err)
	expect(is && refusal.StatusCode == http.StatusNotFound && refusal.Code == "model_not_found", "an unknown model", err)
}
