"""Writes transformers' float32 logits. It runs under the peer interpreter.

run_transformers.py REPOSITORY TEXT_FILE WINDOWS LENGTH OUT_FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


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


if __name__ == "__main__":
    real_text(*sys.argv[1:])
