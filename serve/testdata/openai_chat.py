"""Checks a server's language model "m" with OpenAI's Python client. The argument is the server's URL."""

import json
import sys
from typing import Any, Literal

import openai
import pydantic


class Light(pydantic.BaseModel):
    on: bool
    colour: Literal["red", "green"]


class Room(pydantic.BaseModel):
    light: Light


client = openai.OpenAI(base_url=sys.argv[1] + "/v1", api_key="secret", max_retries=0, _strict_response_validation=True)
messages: list[Any] = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
ask: dict[str, Any] = {"model": "m", "messages": messages, "seed": 1}
assert [m.id for m in client.models.list()] == ["m"] and client.models.retrieve("m").id == "m"

settings: dict[str, Any] = {"max_tokens": 30, "n": 2, "logprobs": True, "top_logprobs": 3, "extra_body": {"top_k": 40, "min_p": 0.01, "ignore_eos": True}}
whole = client.chat.completions.create(**ask, **settings)
chunks = list(client.chat.completions.create(**ask, **settings, stream=True, stream_options={"include_usage": True}))
for choice in whole.choices:
    parts = [c for chunk in chunks for c in chunk.choices if c.index == choice.index]
    assert "".join(p.delta.content or "" for p in parts) == choice.message.content
    assert [t for p in parts if p.logprobs for t in p.logprobs.content] == choice.logprobs.content
    assert parts[0].delta.role == "assistant" and parts[-1].finish_reason == choice.finish_reason == "length"
assert whole.usage.completion_tokens == chunks[-1].usage.completion_tokens == 60
assert chunks[-1].usage.prompt_tokens_details.cached_tokens > 0

assert isinstance(client.chat.completions.parse(**ask, response_format=Room).choices[0].message.parsed, Room)

tools = [openai.pydantic_function_tool(Light), openai.pydantic_function_tool(Room)]
named = {"type": "function", "function": {"name": "Room"}}
with client.chat.completions.stream(**ask, tools=tools, tool_choice=named) as stream:
    called = stream.get_final_completion().choices[0]
assert called.finish_reason == "tool_calls" and isinstance(called.message.tool_calls[0].function.parsed_arguments, Room)
reply = client.chat.completions.create(**ask, tools=tools, tool_choice="required").choices[0].message
assert reply.content is None and json.loads(reply.tool_calls[0].function.arguments)
messages += [reply, {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "done"}]
assert client.chat.completions.create(**ask, tools=tools, max_completion_tokens=2).usage.completion_tokens <= 2

# The client's own types allow neither the null that OpenAI gives the first token of a prompt, nor a chunk that has not finished.
client = openai.OpenAI(base_url=client.base_url, api_key="secret", max_retries=0)
scored = client.completions.create(model="m", prompt=["abc", "de"], echo=True, logprobs=1, max_tokens=0).choices
assert [c.text for c in scored] == ["abc", "de"] and scored[0].logprobs.token_logprobs[0] is None and scored[1].logprobs.token_logprobs[1] < 0
pieces = [c.choices[0].text for c in client.completions.create(model="m", prompt=[5, 6], seed=2, stream=True)]
assert "".join(pieces) == client.completions.create(model="m", prompt=[5, 6], seed=2).choices[0].text

for kind, code, changes in [
    (openai.NotFoundError, "model_not_found", {"model": "other"}),
    (openai.BadRequestError, "unsupported_parameter", {"web_search_options": {}}),
    (openai.BadRequestError, "context_length_exceeded", {"messages": [{"role": "user", "content": "a" * 9999}], "stream": True}),
    (openai.AuthenticationError, "invalid_api_key", {"extra_headers": {"Authorization": "Bearer wrong"}}),
]:
    try:
        client.chat.completions.create(**ask | changes)
        raise AssertionError(f"{code} is not refused")
    except kind as error:
        assert error.code == code, error
