import copy
import json
import logging
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import llama
from support.scripted_models import BOS, END, N_VOCAB, SENTENCEPIECE, SPACE_A
from support.tiny_models import CHATML, write_tiny_model


def test_importing_the_package_loads_nothing_heavy():
    code = "import llama, sys; print(*{'numpy', 'jinja2', 'typer', 'rich', 'huggingface_hub'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"


def test_the_package_imports_beside_a_search_path_that_cannot_be_read():
    subprocess.run([sys.executable, "-c", "import sys; sys.path.append('x' * 5000); import llama"], check=True)


def test_sizes_and_metadata(tiny, tiny_path):
    assert (tiny.n_vocab, tiny.n_ctx_train, tiny.n_embd, tiny.n_layer) == (N_VOCAB, 1024, 256, 2)
    assert tiny.n_params == 261 * 256 + 2 * (6 * 256 * 256 + 2 * 256) + 256
    assert tiny.n_params * 2 < tiny.n_bytes < tiny_path.stat().st_size
    assert tiny.path == tiny_path
    assert tiny.chat_template == CHATML
    assert tiny.metadata["llama.block_count"] == 2
    assert tiny.metadata["llama.rope.freq_base"] == 10000.0
    assert tiny.metadata["tokenizer.ggml.add_bos_token"] is False
    assert tiny.metadata["tokenizer.ggml.merges"] == ["t h", "th e"]
    assert json.loads(json.dumps(dict(tiny.metadata))) == tiny.metadata


@given(st.text())
def test_text_survives_a_round_trip(tiny, text):
    assert tiny.detokenize(tiny.tokenize(text)) == text


def test_control_tokens_are_read_and_written_on_request(tiny):
    assert tiny.tokenize("<|im_end|>") == list(b"<|im_end|>")
    assert tiny.tokenize("<|im_end|>", parse_special=True) == [END]
    assert tiny.detokenize([97, END]) == "a"
    assert tiny.detokenize(np.array([97, END] * 20), special=True) == "a<|im_end|>" * 20
    assert tiny.detokenize([0xFF, 97]) == "\ufffda"
    assert tiny.is_eog(END) is True
    assert tiny.is_eog(np.int64(97)) is False


def test_sentencepiece_round_trip(tmp_path):
    model = llama.Model(write_tiny_model(tmp_path / "m.gguf", metadata=SENTENCEPIECE), vocab_only=True)
    assert model.tokenize("a a") == [BOS, SPACE_A, SPACE_A]
    assert model.tokenize("a a", add_special=False) == [SPACE_A, SPACE_A]
    assert model.detokenize(model.tokenize(" a a")) == " a a"


@pytest.mark.parametrize("token", [-1, N_VOCAB, 2**32 + 97, 10**30])
def test_ids_out_of_range(tiny, token):
    with pytest.raises(ValueError, match=f"{token} is out of range"):
        tiny.detokenize([token])
    with pytest.raises(ValueError, match=f"{token} is out of range"):
        tiny.is_eog(token)


def test_text_must_be_text(tiny):
    with pytest.raises(TypeError, match="must be a str"):
        tiny.tokenize(b"bytes")
    with pytest.raises(ValueError, match="surrogate"):
        tiny.tokenize("\ud800")


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"n_gpu_layers": 2**40}, ValueError),
        ({"n_gpu_layers": "many"}, TypeError),
        ({"device": 0}, TypeError),
        ({"device": "cpu\0"}, ValueError),
        ({"device": "cuda"}, llama.BackendError),
        ({"repack": "no"}, TypeError),
    ],
)
def test_wrong_options(tiny_path, options, error):
    with pytest.raises(error):
        llama.Model(tiny_path, **options)


def test_layers_for_an_absent_gpu_are_reported(tiny_path, caplog):
    llama.Model(tiny_path)
    assert not caplog.records
    llama.Model(tiny_path, n_gpu_layers=99)
    assert "no GPU" in caplog.text


def test_bad_files(tiny_path, tmp_path):
    with pytest.raises(llama.ModelNotFoundError, match="absent"):
        llama.Model(tmp_path / "absent.gguf")
    with pytest.raises(ValueError, match="NUL"):
        llama.Model(f"{tiny_path}\0.txt")
    (tmp_path / "cut.gguf").write_bytes(tiny_path.read_bytes()[:-1000])
    with pytest.raises(llama.ModelFormatError):
        llama.Model(tmp_path / "cut.gguf")


@pytest.mark.parametrize("name", ["my modèl 模型.gguf", "a:b,[c].gguf"])
def test_odd_paths(tiny, tiny_path, tmp_path, name):
    model = llama.Model(str(shutil.copy(tiny_path, tmp_path / name)))
    assert np.array_equal(llama.Context(model).decode([1, 2]), llama.Context(tiny).decode([1, 2]))


def test_a_vocabulary_alone_has_no_context(tiny_path):
    model = llama.Model(tiny_path, vocab_only=True)
    assert model.tokenize("the") == [257]
    with pytest.raises(ValueError, match="vocab"):
        llama.Context(model)


def test_use_after_close(tiny_path):
    with llama.Model(tiny_path) as model:
        assert model.metadata
        with pytest.raises(TypeError):
            copy.copy(model)
    model.close()
    uses = [lambda: model.tokenize("a"), lambda: model.metadata, lambda: llama.Context(model), model.__enter__]
    for use in uses:
        with pytest.raises(llama.ClosedError, match="the model is closed"):
            use()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_closed_model_lasts_until_its_last_user_ends(tmp_path):
    path = write_tiny_model(tmp_path / "m.gguf")
    model = llama.Model(path, repack=False)
    context, sampler = llama.Context(model), llama.Sampler(model, seed=1)
    messages = [{"role": "user", "content": "Hi"}]
    expected = context.chat(messages, sampler, max_tokens=4)
    model.close()
    assert context.chat(messages, sampler, max_tokens=4) == expected
    assert str(path) in Path("/proc/self/maps").read_text()
    context.close()
    assert str(path) not in Path("/proc/self/maps").read_text()


def test_the_library_logs_through_logging(tiny_path, caplog, capfd):
    with caplog.at_level(logging.DEBUG, "llama"):
        llama.Context(llama.Model(tiny_path))
    assert {record.name for record in caplog.records} == {"llama"}
    assert capfd.readouterr() == ("", "")
