"""The programs in docs/examples, built as their comments say."""

import subprocess

import pytest

import llama
from capi.binding import ROOT
from support.tiny_models import write_tiny_model

PROMPT = "the café"


@pytest.fixture(scope="module")
def generate(build):
    return build(ROOT / "docs/examples/generate.c", "c99")


@pytest.fixture(scope="module")
def greedy(build):
    return build(ROOT / "docs/examples/greedy.cpp", "c++17")


def run(*command):
    result = subprocess.run(command, capture_output=True, timeout=60, check=False)
    return result.returncode, result.stdout.decode(errors="replace"), result.stderr.decode()


def python_text(path, max_tokens, **sampling):
    with llama.Model(path) as model, llama.Context(model) as context:
        completion = context.generate(PROMPT, llama.Sampler(model, **sampling), max_tokens=max_tokens)
    assert len(completion.tokens) > 5
    return completion.text


@pytest.mark.parametrize("seed", [1, 2])
def test_c_prints_what_python_generates(generate, model_path, seed):
    expected = python_text(model_path, 40, seed=seed)
    assert run(generate, model_path, PROMPT, "40", str(seed)) == (0, expected + "\n", "")


def test_cpp_prints_what_python_generates(greedy, model_path):
    assert run(greedy, model_path, PROMPT) == (0, python_text(model_path, 32, temperature=0) + "\n", "")


def test_errors_are_one_line(generate, greedy, tmp_path):
    short = write_tiny_model(tmp_path / "short.gguf", n_ctx_train=32)
    for program in generate, greedy:
        for path, prompt, cause in (tmp_path / "absent.gguf", "a", "absent.gguf"), (short, "a" * 999, "999"):
            status, out, err = run(program, path, prompt)
            assert (status, out, err.count("\n")) == (1, "", 1)
            assert cause in err
        assert run(program, short, "")[0] == 1
        assert run(program)[0] == 2
    assert run(generate, short, "a", "-3")[0] == 2
