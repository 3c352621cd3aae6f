"""Downloads or exports pretrained models, and writes them as test cases into the folder given as the argument."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import tools
import torch
import transformers
from cases import Arrays, Case, model_file
from huggingface_hub import hf_hub_download, list_repo_files

SENTENCES = ["The tide goes out twice a day, and leaves the boats lying in the mud.", "Who is there?"]


def sentence_encoders(root: Path) -> None:
    repo = "Xenova/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(repo)

    def record(name: str, atol: float) -> None:
        case = Case(root / f"minilm_{name}", atol)
        for batch in (SENTENCES, SENTENCES[1:]):
            case.add(dict(tokenizer(batch, padding=True, return_token_type_ids=True, return_tensors="np")))

    # An activation that rounds the other way moves everything after it, so rounded models agree less closely.
    exact, half, integer = 1e-4, 0.03, 0.3
    for file in (Path(name) for name in list_repo_files(repo) if name.endswith(".onnx")):
        shutil.copy(hf_hub_download(repo, file.as_posix()), model_file(root / f"minilm_{file.stem}"))
        record(file.stem, half if "f16" in file.stem or "fp16" in file.stem else exact if file.stem == "model" else integer)
    # A mirror of the hub may lack some precisions, so they are also made here.
    for name, source, tool, atol in (
        ("4_bits", "model", partial(tools.quantize_blocks, 4, True), exact),
        ("fused", "model", tools.fuse, exact),
        ("fused_half", "fused", tools.halve, half),
        ("fused_dynamic", "fused", tools.quantize_dynamic, integer),
    ):
        tool(root / f"minilm_{source}" / "model.onnx", model_file(root / f"minilm_{name}"))
        record(name, atol)


def voice(root: Path) -> None:
    repo, file = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copy(hf_hub_download(repo, file), model_file(root / "piper"))
    ids = json.loads(Path(hf_hub_download(repo, file + ".json")).read_bytes())["phoneme_id_map"]
    case = Case(root / "piper", atol=1e-3)
    for phonemes in ("^həlˈoʊ wˈɜːld.$", "^ðə tˈaɪd ɡoʊz ˈaʊt twˈaɪs ɐ dˈeɪ.$"):
        tokens = [token for phoneme in phonemes for token in ids[phoneme] + ids["_"]]
        no_noise = np.array([0, 1, 0], np.float32)
        case.add({"input": np.array([tokens]), "input_lengths": np.array([len(tokens)]), "scales": no_noise})


class CachedDecoder(torch.nn.Module):
    """Passes a decoder's cache in and out as plain tensors: the keys and then the values of each layer."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor, context: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        if self.model.config.is_encoder_decoder:
            both = transformers.EncoderDecoderCache(cache, transformers.DynamicCache())
            result = self.model(decoder_input_ids=tokens, encoder_outputs=(context,), past_key_values=both, use_cache=True)
        else:
            positions = (context.cumsum(1) - 1).clamp(min=0)[:, past[0].shape[2] :]
            result = self.model(tokens, attention_mask=context, position_ids=positions, past_key_values=cache, use_cache=True)
        return result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def decode(folder: Path, model: torch.nn.Module, layers: int, heads: int, tokens: np.ndarray, context: np.ndarray) -> None:
    """Exports a decoder, and records a prompt and three greedy steps. The context is a mask or an encoder's result."""
    is_mask, (batch, steps) = context.ndim == 2, tokens.shape
    past, present = ([f"{name}_{i}" for i in range(2 * layers)] for name in ("past", "present"))
    example_context = torch.ones(batch, steps + 2, dtype=torch.int64) if is_mask else torch.tensor(context)
    example = (torch.tensor(tokens), example_context, *(torch.zeros(batch, heads, 2, 64) for _ in past))
    axes = {"tokens": {0: "batch", 1: "steps"}, "context": {0: "batch", 1: "total"}} | {name: {0: "batch", 2: "past"} for name in past}
    torch.onnx.export(
        CachedDecoder(model).eval(), example, model_file(folder), dynamo=False, dynamic_axes=axes,
        input_names=["tokens", "context", *past], output_names=["logits", *present],
    )
    case = Case(folder, atol=1e-3)
    cache: Arrays = {name: np.zeros((batch, heads, 0, 64), np.float32) for name in past}
    for _ in range(4):
        outputs = case.add({"tokens": tokens, "context": context} | cache)
        tokens = outputs["logits"][:, -1:].argmax(-1)
        cache = {name: outputs[result] for name, result in zip(past, present)}
        if is_mask:
            context = np.pad(context, ((0, 0), (0, 1)), constant_values=1)


def gpt2(root: Path) -> None:
    repo = "openai-community/gpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(repo, padding_side="left", pad_token="<|endoftext|>")
    prompt = tokenizer(SENTENCES, padding=True, return_tensors="np")
    model = transformers.GPT2LMHeadModel.from_pretrained(repo, attn_implementation="eager")
    decode(root / "gpt2", model, model.config.n_layer, model.config.n_head, prompt["input_ids"], prompt["attention_mask"])


def whisper(root: Path) -> None:
    repo = "openai/whisper-tiny"
    model = transformers.WhisperForConditionalGeneration.from_pretrained(repo, attn_implementation="eager")
    rising_tone = np.sin(np.linspace(0, 150, 48000) ** 2) / 4
    features = transformers.WhisperFeatureExtractor.from_pretrained(repo)(rising_tone, sampling_rate=16000, return_tensors="pt").input_features
    folder = root / "whisper_encoder"
    torch.onnx.export(model.model.encoder, (features,), model_file(folder), dynamo=False, input_names=["features"], output_names=["encoded"])
    encoded = Case(folder, atol=5e-3).add({"features": features.numpy()})["encoded"]
    transcribe_english = np.array([[50258, 50259, 50359, 50363]])
    decode(root / "whisper_decoder", model, model.config.decoder_layers, model.config.decoder_attention_heads, transcribe_english, encoded)


if __name__ == "__main__":
    for write in (sentence_encoders, voice, whisper, gpt2):
        write(Path(sys.argv[1]))
