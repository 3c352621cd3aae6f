"""Saves a model's folder for each template in one folder into another, with what transformers makes of conversations.json."""

import json
import sys
from pathlib import Path
from typing import Any

import tokenizers
import transformers

CONVERSATIONS = (Path(__file__).parent / "conversations.json").read_text(encoding="utf-8")
SPECIAL = """<s> </s> <|im_start|> <|im_end|> <|start_header_id|> <|end_header_id|> <|eot_id|> <|user|> <|assistant|>
[INST] [/INST] [TOOL_CALLS]""".split()


def answer(tokenizer: transformers.PreTrainedTokenizerFast, conversation: dict[str, Any]) -> dict[str, Any] | None:
    arguments = {"tools": conversation.get("tools"), "add_generation_prompt": True} | conversation.get("switches", {})
    try:
        text = tokenizer.apply_chat_template(conversation["messages"], tokenize=False, **arguments)
    except Exception:
        return None
    return {"Text": text, "IDs": tokenizer.apply_chat_template(conversation["messages"], return_dict=False, **arguments)}


def main(templates: Path, out: Path) -> None:
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator([CONVERSATIONS], 500, show_progress=False, special_tokens=SPECIAL)
    for index, file in enumerate(sorted(templates.glob("*.jinja"))):
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=tokenizers.Tokenizer.from_str(trained.to_str()), bos_token="<s>", eos_token="</s>",
            chat_template=file.read_text(encoding="utf-8"),
        )
        tokenizer.add_tokens(["<think>", "</think>", "<tool_call>"])
        tokenizer.save_pretrained(out / file.stem, save_jinja_files=index % 2 == 0)
        (out / file.stem / "answers.json").write_text(json.dumps([answer(tokenizer, c) for c in json.loads(CONVERSATIONS)]))


main(Path(sys.argv[1]), Path(sys.argv[2]))
