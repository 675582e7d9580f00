"""Published checkpoints, converted to F16, against transformers in float32. llama.cpp runs the same files."""

import hashlib
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import llama
from embedding import real_models
from embedding.real_models import EMBEDDERS, GENERATORS, NEW_TOKENS, QUERY, RERANKER, TEXTS
from peers.tools import cached, convert, peer_python


def model_and_answers(repository):
    name, script = repository.partition("/")[2].lower(), Path(real_models.__file__)
    python = peer_python("torch", "transformers", "llama_cpp")
    path = cached(f"{name}-f16.gguf", lambda target: convert(repository, target, "f16"))
    answers = cached(
        f"{name}-answers-{hashlib.sha256(script.read_bytes()).hexdigest()[:8]}.json",
        lambda target: subprocess.run(
            [python, "-m", "embedding.real_models", repository, path, target], cwd=script.parents[1], check=True
        ),
    )
    return llama.Model(path), json.loads(answers.read_text())


def lowest_cosine(first, second):
    first, second = (np.asarray(rows, float) / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (first, second))
    return (first * second).sum(1).min()


@pytest.mark.peers
@pytest.mark.parametrize("repository", EMBEDDERS)
def test_embeddings(repository, record_property):
    model, answers = model_and_answers(repository)
    ours, theirs = (lowest_cosine(rows, answers["transformers"]) for rows in (model.embed(TEXTS), answers["llama.cpp"]))
    record_property("Model", repository)
    record_property("Our lowest cosine", f"{ours:.7f}")
    record_property("llama.cpp's", f"{theirs:.7f}")
    assert min(ours, theirs) > 0.9999


@pytest.mark.peers
def test_scores(record_property):
    model, answers = model_and_answers(RERANKER)
    expected, without_segments = np.transpose(answers["transformers"])
    error = np.abs(model.rerank(QUERY, TEXTS) - expected).max()
    record_property("Model", RERANKER)
    record_property("Our largest error", f"{error:.4f}")
    record_property("llama.cpp's, which has no segments", f"{np.abs(answers['llama.cpp'] - expected).max():.4f}")
    assert error < 0.01
    assert np.abs(answers["llama.cpp"] - without_segments).max() < 0.05


@pytest.mark.peers
@pytest.mark.parametrize("repository", GENERATORS)
def test_greedy_text(repository):
    model, answers = model_and_answers(repository)
    context, greedy = llama.Context(model), llama.Sampler(model, temperature=0)
    texts = [context.generate(prompt, greedy, max_tokens=NEW_TOKENS).text for prompt in GENERATORS[repository]]
    assert texts == [answer["text"] for answer in answers["transformers"]]
    assert answers["llama.cpp"] == [answer["ids"] for answer in answers["transformers"]]
