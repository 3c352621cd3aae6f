"""Compare ebb's perplexity with llama-perplexity's, on the same GGUF files in each quantization.

The files are converted from a checkpoint of one of ebb's families that has a byte-level BPE tokenizer. llama.cpp uses
the K types only for rows that are a multiple of 256 long, as GPT-2's are. The files and llama.cpp's results are kept
in the work folder. The exit status is 1 if any two results are more than 1% apart. Needs transformers and gguf.
"""

import argparse
import json
import math
import re
import subprocess
import sys
import urllib.request
from pathlib import Path
from pydoc_data.topics import topics

import gguf
import torch
import transformers as hf
from command import serving

TYPES = ["F32", "F16", "BF16", "Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0", "Q6_K", "Q5_K_M", "Q4_K_M"]


def write_settings(out: gguf.GGUFWriter, c: hf.PretrainedConfig) -> None:
    out.add_block_count(c.num_hidden_layers)
    out.add_context_length(c.max_position_embeddings)
    out.add_embedding_length(c.hidden_size)
    out.add_head_count(c.num_attention_heads)
    if c.model_type == "gpt2":
        out.add_feed_forward_length(c.n_inner or 4 * c.hidden_size)
        out.add_layer_norm_eps(c.layer_norm_epsilon)
        return
    size = getattr(c, "head_dim", c.hidden_size // c.num_attention_heads)
    out.add_key_length(size)
    out.add_value_length(size)
    out.add_feed_forward_length(c.intermediate_size)
    out.add_head_count_kv(c.num_key_value_heads)
    out.add_layer_norm_rms_eps(c.rms_norm_eps)
    rope = c.rope_parameters.get("full_attention", c.rope_parameters)
    out.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] != "default":
        out.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        out.add_rope_scaling_factor(rope["factor"])
        out.add_rope_scaling_orig_ctx_len(rope.get("original_max_position_embeddings", c.max_position_embeddings))
    if c.model_type == "gemma3_text":
        out.add_sliding_window(c.sliding_window)


def write_tokenizer(out: gguf.GGUFWriter, tokenizer: hf.PreTrainedTokenizerBase, size: int) -> None:
    special = {n for n, token in tokenizer.added_tokens_decoder.items() if token.special}
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("gpt-2")
    out.add_token_list([word or f"[PAD{n}]" for n, word in enumerate(tokenizer.convert_ids_to_tokens(range(size)))])
    out.add_token_types([gguf.TokenType.CONTROL if n in special else gguf.TokenType.NORMAL for n in range(size)])
    out.add_token_merges([" ".join(pair) for pair in json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]])
    out.add_bos_token_id(tokenizer.bos_token_id)
    out.add_eos_token_id(tokenizer.eos_token_id)
    out.add_add_bos_token(False)


def convert(model: str, file: Path) -> None:
    net = hf.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    c = net.config
    architecture = c.model_type.removesuffix("_text")
    out = gguf.GGUFWriter(file, architecture)
    write_settings(out, c)
    write_tokenizer(out, hf.AutoTokenizer.from_pretrained(model), c.vocab_size)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], c.num_hidden_layers)
    for name, weight in net.named_parameters():
        if architecture == "gpt2" and ".h." in name:
            weight = weight.t()
        if architecture == "llama" and re.search(r"[qk]_proj", name):  # GGUF's Llama rotates neighbours, not halves
            weight = weight.unflatten(0, (-1, 2, c.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        if architecture == "gemma3" and name.endswith("norm.weight"):
            weight = weight + 1
        out.add_tensor(names.get_name(name, (".weight", ".bias")), weight.detach().contiguous().numpy())
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def output(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace", check=False)
    if done.returncode != 0:
        sys.exit(done.stdout)
    return done.stdout


def of_llama(args: argparse.Namespace, file: Path, text: Path) -> float:
    log = file.with_suffix(f".{args.chunks}x{args.context}.log")
    if not log.exists():
        log.write_text(output(args.llama / "llama-perplexity", "-m", file, "-f", text, "-c", args.context, "-b", args.context,
                              "--chunks", args.chunks, "-t", args.threads, "--no-warmup", "--no-escape"))
    return float(re.findall(r"Final estimate: PPL = ([\d.]+)", log.read_text())[0])


def of_ebb(args: argparse.Namespace, file: Path, text: Path) -> float:
    """Like llama-perplexity, cut the tokens into chunks, and score those that follow the first half of each."""
    ids = json.loads(output(args.binary, "tokenize", file, text.read_text(), "--json"))["ids"][0]
    logprobs: list[float] = []
    with serving(args.binary, file, "2GiB") as (_, port):
        for start in range(0, args.chunks * args.context, args.context):
            body = {"model": "model", "prompt": ids[start:start + args.context], "max_tokens": 0, "echo": True, "logprobs": 0}
            request = urllib.request.Request(f"http://127.0.0.1:{port}/v1/completions", json.dumps(body).encode(), {"Content-Type": "application/json"})
            with urllib.request.urlopen(request) as reply:
                logprobs += json.load(reply)["choices"][0]["logprobs"]["token_logprobs"][args.context // 2 + 1:]
    return math.exp(-sum(logprobs) / len(logprobs))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("model", help="a folder, or a name on the hub")
    parser.add_argument("llama", type=Path, help="the folder that has llama-quantize and llama-perplexity")
    parser.add_argument("work", type=Path, help="a folder for this model's files")
    parser.add_argument("--types", nargs="+", default=TYPES)
    parser.add_argument("--context", type=int, default=128, help="tokens in a chunk")
    parser.add_argument("--chunks", type=int, default=8)
    parser.add_argument("--threads", type=int, default=2, help="for llama.cpp")
    args = parser.parse_args()

    args.work.mkdir(parents=True, exist_ok=True)
    text, whole = args.work / "text.txt", args.work / "F32.gguf"
    prose = " ".join(" ".join(topics[page].split()) for page in ("objects", "execmodel", "types"))  # from Python's manual
    text.write_text(prose[:8 * args.context * max(args.chunks, 2)].strip())
    if not whole.exists():
        convert(args.model, whole)
    theirs = {}
    for kind in args.types:
        file = args.work / f"{kind}.gguf"
        if not file.exists():
            output(args.llama / "llama-quantize", whole, file, kind, args.threads)
        theirs[file] = of_llama(args, file, text)
    worst = 0.0
    for file, want in theirs.items():
        got = of_ebb(args, file, text)
        worst = max(worst, abs(got / want - 1))
        print(f"{file.stem:8} ebb {got:9.4f}  llama.cpp {want:9.4f}  {got / want - 1:+.2%}", flush=True)
    return int(worst > 0.01)


if __name__ == "__main__":
    sys.exit(main())
