"""Write language models, and the logits that transformers computes with them, for TestAgainstTransformers.

usage: decoders.py OUT_DIR

Every family has small seeded models with each of its features on, and two published models come from the hub.
OUT_DIR/cases.json lists each model's folder with some tokens, and names a file of their float32 logits.
"""

import json
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from huggingface_hub import snapshot_download

Settings = dict[str, Any]
SMALL = {"vocab_size": 260, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 3, "num_attention_heads": 4,
         "num_key_value_heads": 2, "head_dim": 32, "max_position_embeddings": 512, "rms_norm_eps": 1e-3}
WINDOWS = {"use_sliding_window": True, "sliding_window": 37, "max_window_layers": 1}
GEMMA = SMALL | {"sliding_window": 21, "query_pre_attn_scalar": 20, "attention_bias": True, "final_logit_softcapping": 6.0,
                 "attn_logit_softcapping": 3.0}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}

# These are written as they stand, so they keep the spelling of transformers before version 5.
SEEDED: dict[str, Settings] = {
    "gpt2": {"model_type": "gpt2", "vocab_size": 260, "n_embd": 60, "n_layer": 3, "n_head": 3, "n_positions": 512},
    "gpt2 scaled": {"model_type": "gpt2", "vocab_size": 260, "n_embd": 48, "n_layer": 3, "n_head": 4, "n_inner": 50, "n_positions": 512,
                    "activation_function": "relu", "layer_norm_epsilon": 1e-2, "scale_attn_weights": False,
                    "scale_attn_by_inverse_layer_idx": True, "tie_word_embeddings": False},
    "llama": SMALL | {"model_type": "llama", "attention_bias": True, "mlp_bias": True, "hidden_act": "gelu", "rope_scaling": None},
    "llama linear": SMALL | {"model_type": "llama", "head_dim": None, "num_key_value_heads": None, "rope_scaling": {"type": "linear", "factor": 3.0}},
    "llama dynamic": SMALL | {"model_type": "llama", "rope_theta": 500.0, "rope_scaling": {"type": "dynamic", "factor": 2.0}},
    "llama3": SMALL | {"model_type": "llama", "tie_word_embeddings": True, "rope_theta": 5e5, "rope_scaling": LLAMA3},
    "llama yarn": SMALL | {"model_type": "llama", "rope_scaling": YARN | {
        "beta_fast": 8.0, "beta_slow": 2.0, "mscale": 1.5, "mscale_all_dim": 0.5, "truncate": False}},
    "mistral": SMALL | {"model_type": "mistral", "sliding_window": 33, "num_key_value_heads": 1},
    "mistral without window": SMALL | {"model_type": "mistral", "sliding_window": None, "rope_scaling": YARN | {"attention_factor": 0.8}},
    "qwen2": SMALL | WINDOWS | {"model_type": "qwen2", "rope_theta": 1e6, "rope_scaling": YARN},
    "qwen2 unused window": SMALL | WINDOWS | {"model_type": "qwen2", "use_sliding_window": False, "tie_word_embeddings": True},
    "qwen3": SMALL | WINDOWS | {"model_type": "qwen3", "attention_bias": True, "head_dim": 48},
    "gemma3": GEMMA | {"model_type": "gemma3_text", "sliding_window_pattern": 2, "rope_theta": 2e4, "rope_local_base_freq": 100.0,
                       "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "gemma3 with pictures": {"model_type": "gemma3", "mm_tokens_per_image": 4, "text_config": GEMMA | {"sliding_window_pattern": 3},
                             "vision_config": {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1,
                                               "image_size": 8, "patch_size": 4}},
}
PUBLISHED = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
TEXT = ("The tide goes out twice a day, and leaves pools among the rocks. In 1687, Newton showed that the Moon's pull explains it.\n\n"
        "def height(hours):\n    return 2.5 * math.cos(hours / 12.42 * 2 * math.pi)\n\nÀ marée basse, on ramasse des coquillages. 潮が引く。")


def seeded(folder: Path, settings: Settings, dtype: torch.dtype) -> Iterator[Path]:
    """Write a model as transformers spells it now, and again with the given settings and in shards."""
    old, new = folder / "old", folder / "new"
    old.mkdir(parents=True)
    (old / "config.json").write_text(json.dumps(settings))
    net = hf.AutoModelForCausalLM.from_config(hf.AutoConfig.from_pretrained(old))
    with torch.no_grad():  # weights as they are initialised would hide most faults
        for weight in net.parameters():
            weight.add_(torch.randn_like(weight) * 0.15)
    net.to(dtype).save_pretrained(new)
    net.save_pretrained(old, max_shard_size="100KB")
    (old / "config.json").write_text(json.dumps(settings | {"torch_dtype": str(dtype).removeprefix("torch.")}))
    yield from (old, new)


def case(name: str, folder: Path, tokens: list[int], file: Path) -> Settings:
    net = hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    with torch.no_grad():
        net(torch.tensor([tokens])).logits.numpy().tofile(file)
    return {"Name": name, "Folder": str(folder), "Tokens": tokens, "Logits": str(file)}


def cases(out: Path) -> Iterator[Settings]:
    for n, (name, settings) in enumerate(SEEDED.items()):
        torch.manual_seed(n)
        for folder in seeded(out / name, settings, [torch.float32, torch.bfloat16, torch.float16][n % 3]):
            yield case(f"{name}, {folder.name}", folder, torch.randint(260, (300,)).tolist(), folder / "logits")
    for n, name in enumerate(PUBLISHED):
        folder = Path(snapshot_download(name, allow_patterns=["config.json", "generation_config.json", "tokenizer*.json", "model.safetensors"]))
        yield case(name.split("/")[1], folder, hf.AutoTokenizer.from_pretrained(folder).encode(TEXT), out / f"logits{n}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    target = Path(sys.argv[1])
    (target / "cases.json").write_text(json.dumps(list(cases(target))))
