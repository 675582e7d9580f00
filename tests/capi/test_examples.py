"""The programs in docs/examples, built as their comments say."""

import shutil
import subprocess
import sys

import pytest

import llama
from capi.binding import ROOT
from support.tiny_models import write_tiny_model

EXAMPLES = ROOT / "docs/examples"
PROMPT = "the café"


@pytest.fixture(scope="module")
def in_c(build):
    return [build(EXAMPLES / "generate.c", "c99")]


@pytest.fixture(scope="module")
def in_cpp(build):
    return [build(EXAMPLES / "greedy.cpp", "c++17")]


@pytest.fixture(scope="module")
def in_rust(tmp_path_factory, link_flags):
    if not shutil.which("rustc") or run("rustc", "--version")[0] != 0:  # rustup's stand-in may have no compiler.
        pytest.skip("needs rustc")
    program = tmp_path_factory.mktemp("programs") / "greedy"
    linking = [f"-Clink-arg={flag}" for flag in link_flags if not flag.startswith("-I")]
    subprocess.run(
        ["rustc", "--edition=2021", "-Dwarnings", EXAMPLES / "greedy.rs", *linking, "-o", program], check=True
    )
    return [program]


@pytest.fixture(scope="module")
def in_ctypes(library):
    return [sys.executable, "-I", "-S", "-X", "utf8", EXAMPLES / "greedy.py", library]


def run(*command):
    result = subprocess.run(command, capture_output=True, timeout=60, check=False)
    return result.returncode, result.stdout.decode(errors="replace"), result.stderr.decode()


def python_text(path, max_tokens, **sampling):
    with llama.Model(path) as model, llama.Context(model) as context:
        completion = context.generate(PROMPT, llama.Sampler(model, **sampling), max_tokens=max_tokens)
    assert len(completion.tokens) > 5
    return completion.text


@pytest.mark.parametrize("seed", [1, 2])
def test_c_prints_what_python_generates(in_c, model_path, seed):
    expected = python_text(model_path, 40, seed=seed)
    assert run(*in_c, model_path, PROMPT, "40", str(seed)) == (0, expected + "\n", "")
    assert run(*in_c, model_path, PROMPT, "-3")[0] == 2


@pytest.mark.parametrize("language", ["cpp", "rust", "ctypes"])
def test_the_greedy_ones_print_what_python_generates(request, language, model_path):
    program = request.getfixturevalue(f"in_{language}")
    assert run(*program, model_path, PROMPT) == (0, python_text(model_path, 32, temperature=0) + "\n", "")


@pytest.mark.parametrize("language", ["c", "cpp", "rust", "ctypes"])
def test_errors_are_one_line(request, language, tmp_path):
    program = request.getfixturevalue(f"in_{language}")
    short = write_tiny_model(tmp_path / "short.gguf", n_ctx_train=32)
    for path, prompt, cause in (tmp_path / "absent.gguf", "a", "absent.gguf"), (short, "a" * 999, "999"):
        status, out, err = run(*program, path, prompt)
        assert (status, out, err.count("\n")) == (1, "", 1)
        assert cause in err
    assert run(*program, short, "")[0] == 1
    assert run(*program)[0] == 2
