"""Print a Markdown row of `ebb embed` beside ONNX Runtime with Hugging Face's tokenizer, from texts to vectors.

The model is a sentence-transformers folder that takes the mean over tokens and has onnx/model.onnx. The vectors must
agree. The peer sorts the texts by length, and gets the best of three batch sizes for each figure. Its time and memory
leave out Python and the libraries, while ebb's are the whole process's. Needs GNU time, numpy, onnxruntime and tokenizers.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy
import onnxruntime
import tokenizers
from command import Figures, measured, mebibytes, read_texts

BATCHES: tuple[int, ...] = (4, 16, 64)


def embed_with_peer(args: argparse.Namespace, batch: int, output: Path) -> Figures:
    libraries, began = mebibytes("self", "VmRSS"), time.perf_counter()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = args.threads
    session = onnxruntime.InferenceSession(str(args.model / "onnx/model.onnx"), settings)
    tokenizer = tokenizers.Tokenizer.from_file(str(args.model / "tokenizer.json"))
    tokenizer.enable_truncation(json.loads((args.model / "sentence_bert_config.json").read_text())["max_seq_length"])
    tokenizer.no_padding()
    tokens = [encoding.ids for encoding in tokenizer.encode_batch(read_texts(args.texts))]
    order, means = numpy.argsort([len(ids) for ids in tokens]), []
    for first in range(0, len(order), batch):
        group = [tokens[i] for i in order[first:first + batch]]
        mask = numpy.arange(len(group[-1])) < numpy.array([[len(ids)] for ids in group])
        feeds = {name: numpy.zeros(mask.shape, numpy.int64) for name in (entry.name for entry in session.get_inputs())}
        feeds["input_ids"][mask], feeds["attention_mask"][mask] = numpy.concatenate(group), 1
        means.append(session.run(None, feeds)[0].mean(axis=1, where=mask[..., None]))
    numpy.save(output, numpy.concatenate(means)[numpy.argsort(order)])
    return {"seconds": time.perf_counter() - began, "mib": mebibytes("self", "VmHWM") - libraries}


def embed_with_ebb(args: argparse.Namespace, output: Path, *flags: str) -> Figures:
    usage = output.with_suffix(".usage")  # a direct child's peak would include this process's
    measured(["time", "-f", "%e %M", "-o", str(usage),
              args.binary, "embed", str(args.model), "-i", str(args.texts), "-o", str(output), "--threads", str(args.threads), "--json", *flags])
    seconds, kibibytes = map(float, usage.read_text().split())
    return {"seconds": seconds, "mib": kibibytes / 1024}


def directions(path: Path) -> numpy.ndarray:
    vectors = numpy.load(path)
    return vectors / numpy.linalg.norm(vectors, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("model", type=Path)
    parser.add_argument("texts", type=Path, help='a text on each line or, in a .jsonl file, {"text": ...}')
    parser.add_argument("--budget", default="48MiB", help="a tight budget, in which ebb runs too")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--peer", nargs=2, help=argparse.SUPPRESS)  # each run of the peer needs a process of its own, for its peak
    args = parser.parse_args()
    if args.peer:
        print(json.dumps(embed_with_peer(args, int(args.peer[0]), Path(args.peer[1]))))
        return

    ample: list[Figures] = []
    tight: list[Figures] = []
    peer: list[Figures] = []
    with tempfile.TemporaryDirectory() as work:
        ours, squeezed, theirs = (Path(work, f"{name}.npy") for name in ("ours", "squeezed", "theirs"))
        for _ in range(args.rounds):
            ample.append(embed_with_ebb(args, ours))
            tight.append(embed_with_ebb(args, squeezed, "--budget", args.budget))
            peer += [measured([sys.executable, *sys.argv, "--peer", str(batch), str(theirs)]) for batch in BATCHES]
        numpy.testing.assert_array_equal(numpy.load(squeezed), numpy.load(ours))
        numpy.testing.assert_allclose(directions(ours), directions(theirs), atol=1e-4)
    (seconds, mib), (tight_seconds, _), (peer_seconds, peer_mib) = (
        [min(run[key] for run in side) for key in ("seconds", "mib")] for side in (ample, tight, peer))
    print(f"| {seconds:.2f} / {peer_seconds:.2f} | {seconds / peer_seconds:.2f} | {mib:.1f} / {peer_mib:.0f} | {mib / peer_mib:.2f} "
          f"| {tight_seconds / seconds:.2f} |")


if __name__ == "__main__":
    main()
