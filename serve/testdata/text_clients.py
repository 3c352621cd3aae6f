"""Checks a server of the fixtures in text_test.go with the real clients."""
import sys

import numpy
import openai
from huggingface_hub import InferenceClient

url = sys.argv[1]
client = openai.OpenAI(base_url=url + "/v1", api_key="none")
assert [m.id for m in client.models.list()] == ["classifier", "owner/embedder", "reranker", "tagger"]
assert client.models.retrieve("owner/embedder").id == "owner/embedder"
packed = client.embeddings.create(model="owner/embedder", input=["a b", "c"])
plain = client.embeddings.create(model="owner/embedder", input="c", encoding_format="float")
assert numpy.array_equal(numpy.float32(packed.data[1].embedding), numpy.float32(plain.data[0].embedding))
assert packed.usage.prompt_tokens == 7
try:
    client.embeddings.create(model="typo", input="a")
    sys.exit("an unknown model was accepted")
except openai.NotFoundError as error:
    assert error.code == "model_not_found"

vector = InferenceClient(url + "/embed").feature_extraction("c", normalize=False)
assert numpy.array_equal(vector[0], numpy.float32(plain.data[0].embedding))
labels = InferenceClient(url + "/?model=classifier").text_classification("a b", top_k=1)
assert len(labels) == 1 and labels[0].score >= 0.5
for entity in InferenceClient(url + "/?model=tagger").token_classification("é a 日 b"):
    assert "é a 日 b"[entity.start : entity.end] == entity.word
print("agreed")
