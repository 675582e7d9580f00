"""Writes transformers' float32 logits. It runs under the peer interpreter.

run_transformers.py text REPOSITORY TEXT_FILE WINDOWS LENGTH OUT_FOLDER
run_transformers.py tiny CASES_JSON OUT_FOLDER
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast


def logits_of(model, windows):
    with torch.no_grad():
        return np.stack([model.eval()(torch.tensor(window)[None]).logits[0].numpy() for window in windows])


def real_text(repository, text_file, n_windows, length, folder):
    shape = int(n_windows), int(length)
    text = Path(text_file).read_text(encoding="utf-8-sig")[: 20 * shape[0] * shape[1]]
    ids = AutoTokenizer.from_pretrained(repository).encode(text, add_special_tokens=False)
    windows = np.reshape(ids[: shape[0] * shape[1]], shape)
    model = AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)
    np.save(Path(folder, "tokens.npy"), windows)
    np.save(Path(folder, "logits.npy"), logits_of(model, windows))


def byte_tokenizer():
    vocabulary = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "th"]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(vocabulary)}, [("t", "h")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")


def seeded_model(config):
    """Weights large enough that attention is selective, and norms and biases far from neutral."""
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**config), dtype=torch.float32)
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        if weight.ndim > 1:
            torch.nn.init.normal_(weight, std=weight.shape[-1] ** -0.5)
        else:
            torch.nn.init.normal_(weight, mean=0 if name.endswith("bias") else 1, std=0.3)
    return model


def tiny_checkpoints(cases, folder):
    """For each case: a checkpoint, its logits, and its logits with each of `controls` laid over its config."""
    tokenizer = byte_tokenizer()
    special = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    windows = np.random.default_rng(0).integers(len(tokenizer), size=(1, 160))
    for name, case in json.loads(cases).items():
        config = case["config"] | special | {"vocab_size": len(tokenizer)}
        model = seeded_model(config)
        checkpoint = Path(folder, name)
        model.save_pretrained(checkpoint)
        tokenizer.save_pretrained(checkpoint)
        np.save(checkpoint / "tokens.npy", windows)
        np.save(checkpoint / "logits.npy", logits_of(model, windows))
        for index, change in enumerate(case["controls"]):
            control = seeded_model(config | change)
            control.load_state_dict(model.state_dict(), strict=False)
            np.save(checkpoint / f"control-{index}.npy", logits_of(control, windows))


if __name__ == "__main__":
    {"text": real_text, "tiny": tiny_checkpoints}[sys.argv[1]](*sys.argv[2:])
