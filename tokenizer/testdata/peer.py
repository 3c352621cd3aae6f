"""Saves tokenizers under the folder given, each with what Hugging Face's library makes of that folder's cases.json."""

import itertools
import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Encoding, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

PUBLISHED = """google-bert/bert-base-cased google-bert/bert-base-uncased google-bert/bert-base-multilingual-cased
sentence-transformers/all-mpnet-base-v2 FacebookAI/roberta-base FacebookAI/xlm-roberta-base google-t5/t5-small
openai-community/gpt2 openai/whisper-tiny""".split()
# These are also read from their vocabulary files, which must give what their tokenizer.json gives.
VOCABULARY_FILES = {
    "google-bert/bert-base-cased": ["vocab.txt", "tokenizer_config.json"],
    "google-bert/bert-base-uncased": ["vocab.txt", "tokenizer_config.json"],
    "FacebookAI/roberta-base": ["vocab.json", "merges.txt", "config.json"],
    "openai-community/gpt2": ["vocab.json", "merges.txt"],
}
QWEN = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = QWEN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN = "|".join([
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+", rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*",
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
])
CORPUS = (Path(__file__).parent / "corpus.txt").read_text(encoding="utf-8").splitlines()
SPECIAL = ["<unk>", "<s>", "</s>"]
BYTES = [f"<0x{b:02X}>" for b in range(256)]


def trained(model: models.Model, trainer: trainers.Trainer, added: tuple[AddedToken, ...] = (), **steps: Any) -> Tokenizer:
    tokenizer = Tokenizer(model)
    for name, step in steps.items():
        setattr(tokenizer, name, step)
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.add_tokens(list(added))
    return tokenizer


def bpe(**settings: Any) -> trainers.Trainer:
    return trainers.BpeTrainer(**{"vocab_size": 1500, "special_tokens": SPECIAL, "show_progress": False} | settings)


def with_byte_fallback(tokenizer: Tokenizer) -> Tokenizer:
    file = json.loads(tokenizer.to_str())
    vocabulary = file["model"]["vocab"]
    for token in BYTES:
        if isinstance(vocabulary, list):
            vocabulary.append([token, 0.0])
        else:
            vocabulary[token] = len(vocabulary)
    file["model"]["byte_fallback"] = True
    return Tokenizer.from_str(json.dumps(file))


def small_tokenizers() -> Iterator[tuple[str, Tokenizer]]:
    template = processors.TemplateProcessing("<s> $A", "<s> $A </s>:1 $B:1", [("<s>", 1), ("</s>", 2)])
    llama_decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)])
    alphabet = pre.ByteLevel.alphabet()
    for name, steps in {
        "llama": {"normalizer": norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])},
        "mistral": {"pre_tokenizer": pre.Metaspace(prepend_scheme="first", split=False)},
    }.items():
        model = models.BPE(unk_token="<unk>", fuse_unk=True)
        yield name, with_byte_fallback(trained(model, bpe(limit_alphabet=200), post_processor=template, decoder=llama_decoder, **steps))
    yield "qwen", trained(
        models.BPE(ignore_merges=True), bpe(initial_alphabet=alphabet), normalizer=norm.NFC(), decoder=decoders.ByteLevel(),
        pre_tokenizer=pre.Sequence([pre.Split(Regex(QWEN), "isolated"), pre.ByteLevel(False, use_regex=False)]),
        post_processor=processors.Sequence([processors.ByteLevel(trim_offsets=False), template]),
    )
    yield "modernbert", trained(
        models.BPE(), bpe(initial_alphabet=alphabet),
        (AddedToken("  "), AddedToken("    "), AddedToken("[MASK]", lstrip=True, special=True, normalized=False)),
        normalizer=norm.NFC(), pre_tokenizer=pre.ByteLevel(False), post_processor=template, decoder=decoders.ByteLevel(),
    )
    yield "prefix-space", trained(
        models.BPE(), bpe(), (AddedToken("the", single_word=True), AddedToken("<mask>", lstrip=True, rstrip=True)),
        normalizer=norm.NFKC(), pre_tokenizer=pre.Sequence([pre.Digits(True), pre.ByteLevel(True)]),
        post_processor=processors.RobertaProcessing(("</s>", 2), ("<s>", 1)), decoder=decoders.ByteLevel(),
    )
    yield "suffix", trained(
        models.BPE(unk_token="<unk>", end_of_word_suffix="</w>"), bpe(end_of_word_suffix="</w>"),
        normalizer=norm.Sequence([norm.NFD(), norm.Lowercase(), norm.Strip()]), pre_tokenizer=pre.Whitespace(), decoder=decoders.BPEDecoder(),
    )
    yield "prefix", trained(
        models.BPE(unk_token="<unk>", continuing_subword_prefix="##"), bpe(continuing_subword_prefix="##"),
        normalizer=norm.BertNormalizer(False, False, True, False), decoder=decoders.WordPiece(cleanup=False),
        pre_tokenizer=pre.Sequence([pre.CharDelimiterSplit(" "), pre.Punctuation("contiguous"), pre.Digits(False)]),
        post_processor=processors.BertProcessing(("</s>", 2), ("<s>", 1)),
    )
    yield "albert", with_byte_fallback(trained(
        models.Unigram(), trainers.UnigramTrainer(vocab_size=900, special_tokens=SPECIAL, unk_token="<unk>", show_progress=False),
        normalizer=norm.Sequence([norm.Nmt(), norm.NFKD(), norm.StripAccents(), norm.Replace(Regex(" {2,}"), " ")]),
        pre_tokenizer=pre.Metaspace(), decoder=decoders.Sequence([decoders.ByteFallback(), decoders.Metaspace()]),
    ))
    for behavior in ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]:
        yield behavior, trained(
            models.WordLevel(unk_token="<unk>"), trainers.WordLevelTrainer(special_tokens=SPECIAL, show_progress=False),
            pre_tokenizer=pre.Sequence([pre.Split(Regex(r"[^(\s|[.,!])]"), behavior, invert=True), pre.Split("e", behavior)]),
            **({"decoder": decoders.CTC("<unk>", "e")} if behavior == "isolated" else {}),
        )


def gguf_tokenizers() -> Iterator[tuple[str, Tokenizer]]:
    """Yields a tokenizer for some of GGUF's pre-tokenizers, and two of SentencePiece."""
    with_bos = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    yield "gpt-2", Tokenizer.from_file(hf_hub_download("openai-community/gpt2", "tokenizer.json"))
    for name, first, steps in [
        ("smollm", pre.Digits(True), {}), ("qwen2", pre.Split(Regex(QWEN), "isolated"), {"normalizer": norm.NFC()}),
        ("llama-bpe", pre.Split(Regex(LLAMA3), "isolated"), {"post_processor": with_bos}),
        ("tekken", pre.Split(Regex(TEKKEN), "isolated"), {"post_processor": with_bos}),
    ]:
        yield name, trained(
            models.BPE(ignore_merges="post_processor" in steps), bpe(initial_alphabet=pre.ByteLevel.alphabet()), (AddedToken("<mask>", normalized=False),),
            pre_tokenizer=pre.Sequence([first, pre.ByteLevel(False, use_regex=name == "smollm")]), decoder=decoders.ByteLevel(), **steps,
        )
    for name, prefix in [("llama", [norm.Prepend("▁")]), ("gemma", [])]:
        file = json.loads(with_byte_fallback(trained(
            models.BPE(unk_token="<unk>", fuse_unk=True), bpe(limit_alphabet=200), normalizer=norm.Sequence([*prefix, norm.Replace(" ", "▁")]), post_processor=with_bos,
            decoder=decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", len(prefix), 0)]),
        )).to_str())
        # As when transformers converts SentencePiece's scores, each way to make a token is a merge, in the order of the tokens.
        vocabulary = file["model"]["vocab"]
        pieces = [t for t in sorted(vocabulary, key=vocabulary.get) if t not in SPECIAL + BYTES]
        file["model"]["merges"] = [[t[:i], t[i:]] for t in pieces for i in range(1, len(t)) if t[:i] in vocabulary and t[i:] in vocabulary]
        yield name, Tokenizer.from_str(json.dumps(file))


def write_gguf(name: str, tokenizer: Tokenizer, path: Path) -> None:
    tokens = [tokenizer.id_to_token(i) for i in range(tokenizer.get_vocab_size())]
    added = {t.content: gguf.TokenType.CONTROL if t.special else gguf.TokenType.USER_DEFINED for t in tokenizer.get_added_tokens_decoder().values()}
    types = dict.fromkeys(BYTES, gguf.TokenType.BYTE) | added
    out = gguf.GGUFWriter(path, "llama")
    out.add_token_list(tokens)
    out.add_token_types([types.get(t, gguf.TokenType.NORMAL) for t in tokens])
    out.add_bos_token_id(1)
    if name in ("llama", "gemma"):
        out.add_tokenizer_model("llama")
        out.add_token_scores([-float(i) for i in range(len(tokens))])
        out.add_add_space_prefix(name == "llama")
    else:
        out.add_tokenizer_model("gpt2")
        out.add_tokenizer_pre(name)
        out.add_token_merges([" ".join(m) for m in json.loads(tokenizer.to_str())["model"]["merges"]])
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.close()


def described(tokenizer: Tokenizer, encoding: Encoding, *texts: str) -> dict[str, Any]:
    starts = [[0, *itertools.accumulate(len(c.encode()) for c in text)] for text in texts]
    sequences = [-1 if s is None else s for s in encoding.sequence_ids]
    return {
        "IDs": encoding.ids,
        "TypeIDs": encoding.type_ids,
        "Offsets": [{"Start": starts[s][a], "End": starts[s][b]} for s, (a, b) in zip(sequences, encoding.offsets)],
        "Special": [bool(s) for s in encoding.special_tokens_mask],
        "Words": [-1 if w is None else w for w in encoding.word_ids],
        "Sequences": sequences,
        "Decoded": [tokenizer.decode(encoding.ids, skip) for skip in (False, True)],
    }


def answers(tokenizer: Tokenizer, cases: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    tokenizer.no_padding()
    for case in cases:
        texts, options = case["Texts"], case["Options"]
        tokenizer.no_truncation()
        if options["MaxLength"]:
            tokenizer.enable_truncation(options["MaxLength"])
        tokenizer.encode_special_tokens = options["SpecialAsText"]
        yield described(tokenizer, tokenizer.encode(*texts, add_special_tokens=not options["OmitSpecial"]), *texts)


def main(root: Path) -> None:
    cases = json.loads((root / "cases.json").read_text(encoding="utf-8"))

    def answer(folder: Path) -> None:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        (folder / "answers.json").write_text(json.dumps(list(answers(tokenizer, cases))))

    for name in PUBLISHED:
        folder = root / name.split("/")[1]
        (folder / "plain" if name in VOCABULARY_FILES else folder).mkdir(parents=True)
        shutil.copy(hf_hub_download(name, "tokenizer.json"), folder)
        for file in VOCABULARY_FILES.get(name, []):
            shutil.copy(hf_hub_download(name, file), folder / "plain")
        answer(folder)
    for name, tokenizer in small_tokenizers():
        (root / name).mkdir()
        tokenizer.save(str(root / name / "tokenizer.json"))
        answer(root / name)
    for name, tokenizer in gguf_tokenizers():
        folder = root / f"gguf-{name}"
        folder.mkdir()
        tokenizer.save(str(folder / "tokenizer.json"))
        write_gguf(name, tokenizer, folder / "model.gguf")
        answer(folder)


main(Path(sys.argv[1]))
