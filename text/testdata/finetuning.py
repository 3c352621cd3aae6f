"""Load what ebb saved in transformers and PEFT, and train it further, for TestFineTuningFollowsTransformersAndPEFT.

usage: finetuning.py CASES.json

Prints a JSON list with the losses of each case. No model is put in training mode, so there is no dropout.
"""

import json
import sys
import warnings
from pathlib import Path
from typing import Any

import peft
import torch
import transformers as hf

Case = dict[str, Any]


def loss_of(net: torch.nn.Module, case: Case) -> torch.Tensor:
    logits, labels = [], []
    for e in case["Examples"]:
        types = {"token_type_ids": torch.tensor([e["Types"]])} if any(e["Types"] or []) else {}
        out = net(input_ids=torch.tensor([e["Tokens"]]), **types).logits
        logits.append(out.reshape(-1, out.shape[-1]))
        labels += e["Targets"] or [e["Class"]]
    return torch.nn.functional.cross_entropy(torch.cat(logits), torch.tensor(labels))


def train(net: torch.nn.Module, case: Case) -> list[float]:
    sgd = torch.optim.SGD([p for p in net.eval().parameters() if p.requires_grad], lr=case["Rate"])
    losses = []
    for _ in case["Losses"]:
        sgd.zero_grad()
        loss = loss_of(net, case)
        loss.backward()
        sgd.step()
        losses.append(loss.item())
    return losses


def load(auto: type, folder: str) -> hf.PreTrainedModel:
    net, info = auto.from_pretrained(folder, output_loading_info=True, attn_implementation="eager")
    assert not any(info.values()), info
    return net


def classifier(case: Case) -> Case:
    net = load(hf.AutoModelForSequenceClassification, case["Model"])
    assert net.config.architectures == [type(net).__name__] and net.config.label2id == {"ebb": 0, "flood": 1, "slack": 2}
    return {"Losses": train(net, case)}


def adapter(case: Case) -> Case:
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*(missing adapter keys|fan_in_fan_out)")
        ours = peft.PeftModel.from_pretrained(load(hf.AutoModelForCausalLM, case["Model"]), case["Adapter"], is_trainable=True)
    config = peft.LoraConfig(r=4, lora_alpha=3, target_modules="all-linear", use_rslora=True, init_lora_weights=False,
                             rank_pattern={"v_proj": 2, r"1\.attn.c_proj": 5}, alpha_pattern={"down_proj": 1, "c_fc": 2})
    theirs = peft.get_peft_model(load(hf.AutoModelForCausalLM, case["Model"]), config)
    theirs.save_pretrained(case["TheirAdapter"])
    return {"Losses": train(ours, case), "TheirLosses": train(theirs, case),
            "MergedLoss": loss_of(load(hf.AutoModelForCausalLM, case["Merged"]), case).item()}


def main(cases: list[Case]) -> None:
    warnings.simplefilter("ignore")
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    print(json.dumps([adapter(case) if case["Adapter"] else classifier(case) for case in cases]))


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
