"""Print a Markdown row of ebb beside PyTorch with PEFT, for a step of SGD on a LoRA adapter of rank 8.

Both start from one adapter and take the same text, and their losses must agree. PyTorch computes in float32, with and
without gradient checkpointing, and gets the better of the two for each figure. Its memory leaves out Python and the
libraries, while ebb's is the whole process. Needs Linux, torch, transformers and peft.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import peft
import torch
import transformers

from command import Figures, measured, mebibytes

STEPS: int = 3
RATE: float = 0.05


def pytorch(model: str, work: Path, recompute: bool) -> Figures:
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    ids = torch.tensor([tokenizer(json.loads((work / "text.jsonl").read_text())["text"]).input_ids + [tokenizer.eos_token_id]])
    resident = mebibytes("self", "VmRSS")
    base = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    if recompute:
        base.gradient_checkpointing_enable({"use_reentrant": False})
    net = peft.PeftModel.from_pretrained(base, work / "adapter", is_trainable=True).train()
    optimizer = torch.optim.SGD([p for p in net.parameters() if p.requires_grad], lr=RATE)
    seconds = []
    for _ in range(STEPS):
        began = time.perf_counter()
        loss = net(input_ids=ids, labels=ids, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - began)
    return {"loss": loss.item(), "ms": statistics.median(seconds) * 1e3, "mib": mebibytes("self", "VmHWM") - resident}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ebb")
    parser.add_argument("model", help="a Hugging Face folder or name, of a model without dropout")
    parser.add_argument("budget", help="a tight budget, such as 128MiB")
    parser.add_argument("--tokens", type=int, default=512)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--peer", nargs=2, help=argparse.SUPPRESS)  # each peer needs a process of its own, for its peak
    args = parser.parse_args()
    if args.peer:
        torch.set_num_threads(args.threads)
        print(json.dumps(pytorch(args.model, Path(args.peer[0]), args.peer[1] == "recompute")))
        return

    with tempfile.TemporaryDirectory() as work:
        tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
        text = tokenizer.decode(tokenizer((Path(__file__).parents[1] / "LICENSE").read_text()).input_ids[:args.tokens])
        Path(work, "text.jsonl").write_text(json.dumps({"text": text}))
        train = [args.ebb, "train", args.model, "--data", f"{work}/text.jsonl", "--optimizer", "sgd", "--lr", str(RATE),
                 "--threads", str(args.threads), "--json"]
        measured([*train, "--lora", "8", "-o", f"{work}/adapter"])
        ample, tight = (measured([*train, "--adapter", f"{work}/adapter", "--steps", str(STEPS), *more]) for more in ([], ["--budget", args.budget]))
        peers = [measured([sys.executable, *sys.argv, "--peer", work, mode]) for mode in ("keep", "recompute")]
    if tight["losses"] != ample["losses"] or abs(ample["losses"][-1] - peers[0]["loss"]) > 1e-3:
        sys.exit(f"the losses differ: {ample['losses']}, {tight['losses']} and {peers[0]['loss']}")
    ms, mib = (min(peer[key] for peer in peers) for key in ("ms", "mib"))
    step, peak = ample["median_step_ms"], ample["peak_resident_bytes"] / 2**20
    print(f"| {Path(args.model).name} | {step:.0f} / {ms:.0f} | {step / ms:.2f} | {peak:.0f} / {mib:.0f} | {peak / mib:.2f} "
          f"| {args.budget} | {tight['median_step_ms'] / step:.2f} | {tight['peak_resident_bytes'] / 2**20:.0f} |")


if __name__ == "__main__":
    main()
