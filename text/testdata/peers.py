"""Write models, and what sentence-transformers and transformers answer with them, for TestPeers.

usage: peers.py OUT_DIR

OUT_DIR/cases.json lists each model's folder with the answers. Every family has small seeded
models, and three published ones come from the hub.
"""

import json
import random
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tokenizers as tk
import torch
import transformers as hf
from huggingface_hub import snapshot_download
from sentence_transformers import SentenceTransformer, models

Case = dict[str, Any]
QUERY = "Where does Ada Example work?"
TEXTS = ["Ada Example works at the Acme Corporation in Zürich.", "", "  Rain falls on Paris and New York.\n",
         "a [SEP] b [PAD] c", "日本語 and naïve cafés", "Short."]
WORDS = " ".join(TEXTS).split()
TEXTS.append(" ".join(random.Random(0).choices([w for w in WORDS if w.isalpha()], k=400)))
LONGEST = 200
SMALL = {"vocab_size": 200, "hidden_size": 48, "num_hidden_layers": 3, "num_attention_heads": 4,
         "intermediate_size": 80, "max_position_embeddings": LONGEST + 2, "pad_token_id": 1}
FAMILIES = {
    "bert": SMALL, "roberta": SMALL | {"type_vocab_size": 1}, "xlm-roberta": SMALL | {"hidden_act": "gelu_new"}, "mpnet": SMALL,
    "distilbert": {"vocab_size": 200, "dim": 48, "n_layers": 2, "n_heads": 4, "hidden_dim": 80, "pad_token_id": 1},
    "modernbert": SMALL | {"local_attention": 20, "classifier_pooling": "mean", "num_hidden_layers": 4},
    "electra": SMALL | {"embedding_size": 16, "num_hidden_layers": 1},  # runs from its ONNX file
}


def small_tokenizer(typed: bool) -> hf.PreTrainedTokenizerFast:
    letters = sorted(set("".join(TEXTS) + QUERY) - set(" \n"))
    tokens = dict.fromkeys(["[CLS]", "[PAD]", "[SEP]", "[UNK]", *letters, *(f"##{c}" for c in letters), *WORDS[:9]])
    core = tk.Tokenizer(tk.models.WordPiece({token: n for n, token in enumerate(tokens)}, unk_token="[UNK]"))
    core.pre_tokenizer = tk.pre_tokenizers.BertPreTokenizer()
    core.post_processor = tk.processors.TemplateProcessing(
        single="[CLS] $A [SEP]", pair=f"[CLS] $A [SEP] $B:{typed:d} [SEP]:{typed:d}", special_tokens=[("[CLS]", 0), ("[SEP]", 2)])
    names = ["input_ids", "attention_mask"] + ["token_type_ids"] * typed
    return hf.PreTrainedTokenizerFast(tokenizer_object=core, model_max_length=LONGEST, model_input_names=names,
                                      cls_token="[CLS]", pad_token="[PAD]", sep_token="[SEP]", unk_token="[UNK]")


class Exported(torch.nn.Module):
    def __init__(self, net: hf.PreTrainedModel) -> None:
        super().__init__()
        self.net = net

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> torch.Tensor:
        return self.net(input_ids=ids, attention_mask=mask, token_type_ids=types)[0]


def write_small(folder: Path, family: str, auto: type, **settings: object) -> Path:
    net = auto.from_config(hf.AutoConfig.for_model(family, **FAMILIES[family], **settings), attn_implementation="eager").eval()
    for weight in net.parameters():  # as initialized, attention is nearly uniform and biases are zero
        weight += 0.15 * torch.randn_like(weight)
    if family == "electra":
        names, ones = ["input_ids", "attention_mask", "token_type_ids"], torch.ones(2, 9, dtype=torch.int64)
        folder.mkdir()
        torch.onnx.export(Exported(net).eval(), (ones, ones.tril(5), ones.triu(3)), folder / "model.onnx", input_names=names,
                          dynamic_axes={name: {0: "batch", 1: "tokens"} for name in names}, dynamo=False)
    net.save_pretrained(folder, max_shard_size="100KB" if family == "roberta" else "1GB")
    small_tokenizer(family in ("bert", "electra")).save_pretrained(folder)
    return folder


def vectors(folder: Path) -> Case:
    return {"folder": str(folder), "vectors": SentenceTransformer(str(folder), device="cpu").encode(TEXTS).tolist()}


def write_sentence_model(folder: Path, every_mode: bool) -> Path:
    """With every_mode it also has a dense layer, and otherwise pooling leaves out the prompt."""
    stages = [models.Transformer(str(folder), max_seq_length=LONGEST - 20),
              models.Pooling(48, None, every_mode, every_mode, True, every_mode, every_mode, every_mode, include_prompt=every_mode)]
    if every_mode:
        stages += [models.Dense(6 * 48, 24), models.Normalize()]
        stages[2].linear.weight *= 0.1  # or tanh would hide its input
    model = SentenceTransformer(modules=stages, device="cpu", prompts={"query": "works at "}, default_prompt_name="query")
    model.save(str(folder), create_model_card=False)
    return folder


def scores(folder: Path, pairs: bool) -> Case:
    classify = hf.pipeline("text-classification", str(folder), top_k=None, truncation=True, device="cpu")
    if pairs:  # as a batch, since the tokenizer takes a lone empty second text for none
        logits = [classify.model(**classify.tokenizer([QUERY], [t], truncation=True, return_tensors="pt")).logits for t in TEXTS]
        return {"folder": str(folder), "logits": torch.cat(logits).flatten().tolist()}
    return {"folder": str(folder), "labels": [[{"name": r["label"], "score": r["score"]} for r in row] for row in classify(TEXTS)]}


def entities(folder: Path, overlap: int) -> Case:
    tag = hf.pipeline("token-classification", str(folder), aggregation_strategy="simple", device="cpu", stride=overlap or None)
    return {"folder": str(folder), "overlap": overlap, "entities": [
        [{"label": e["entity_group"], "score": float(e["score"]), "start": len(t[:e["start"]].encode()), "end": len(t[:e["end"]].encode())}
         for e in tag(t)] for t in TEXTS]}


def published(name: str) -> Path:
    return Path(snapshot_download(name, allow_patterns=["*.json", "model.safetensors", "vocab.txt"]))


def cases(out: Path) -> Iterator[Case]:
    tags = dict(enumerate(["O", "B-PER", "I-PER", "I-LOC", "DATE"]))
    for n, family in enumerate(FAMILIES):
        yield vectors(write_sentence_model(write_small(out / f"{family}-embed", family, hf.AutoModel), every_mode=n % 2 == 0))
        yield scores(write_small(out / f"{family}-rerank", family, hf.AutoModelForSequenceClassification, num_labels=1), pairs=True)
        yield scores(write_small(out / f"{family}-classify", family, hf.AutoModelForSequenceClassification, num_labels=3), pairs=False)
        yield entities(write_small(out / f"{family}-tag", family, hf.AutoModelForTokenClassification, id2label=tags), overlap=0)
    yield vectors(published("sentence-transformers/all-MiniLM-L6-v2"))
    yield scores(published("cross-encoder/ms-marco-MiniLM-L6-v2"), pairs=True)
    yield entities(published("dslim/bert-base-NER"), overlap=32)


def main(out: Path) -> None:
    warnings.simplefilter("ignore")
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    (out / "cases.json").write_text(json.dumps({"query": QUERY, "texts": TEXTS, "cases": list(cases(out))}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
