"""Runs a model on every CPU tier that the machine has. Usage: python check_main_job.py MODEL"""

import os
import platform
import sys

import numpy as np

import llama

QUESTION = [{"role": "user", "content": "Why is the sky blue?"}]
TIERS = ["baseline"]
TIERS += ["dotprod", "i8mm"] if platform.machine().lower() in ("aarch64", "arm64") else []
TIERS += ["avx2", "avxvnni", "avx512bw", "avx512"] if platform.machine().lower() in ("x86_64", "amd64") else []


def checked_logits(model):
    ids = model.tokenize("Once upon a time, a café")
    with llama.Context(model, n_ctx=256, n_threads=2) as batched, llama.Context(model, n_ctx=256, n_threads=1) as alone:
        logits = batched.decode(ids)
        assert np.array_equal(logits, [alone.decode([token]) for token in ids][-1])
    return logits


def check_tiers(path):
    ran = {}
    for tier in TIERS:
        os.environ["LLAMA_CPU_TIER"] = tier
        try:
            model = llama.Model(path, device="cpu")
        except llama.BackendError:  # This processor lacks it.
            continue
        finally:
            del os.environ["LLAMA_CPU_TIER"]
        with model:
            ran[tier] = checked_logits(model)
        assert np.corrcoef(ran[tier], ran["baseline"])[0, 1] > 0.98, tier
    return list(ran)


def check_chat(path):
    with llama.Model(path, device="cpu") as model, llama.Context(model, n_ctx=256) as context:
        greedy = llama.Sampler(model, temperature=0)
        reply = "".join(chunk.text for chunk in context.stream_chat(QUESTION, greedy, max_tokens=16))
        assert reply
        assert reply == context.chat(QUESTION, greedy, max_tokens=16).text
        assert context.chat(QUESTION, llama.Sampler(model, regex="yes|no"), max_tokens=16).text in ("yes", "no")
    return reply


if __name__ == "__main__":
    tiers = check_tiers(sys.argv[1])
    assert tiers
    print(f"Python {platform.python_version()} ran {', '.join(tiers)}, and replied {check_chat(sys.argv[1])!a}.")
