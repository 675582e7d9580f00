"""llama.cpp on the files that we write, and transformers on the checkpoints that they come from."""

import pytest

import llama
from llama.convert.vocabulary import read_vocabulary
from text import vocabularies as v

pytestmark = pytest.mark.peers

ALIASES = [
    "default",
    "mpt",
    "olmo",
    "phi-2",
    "refact",
    "starcoder",
    "command-r",
    "llama3",
    "llama-v3",
    "falcon3",
    "smaug-bpe",
    "deepseek-r1-qwen",
    "stablelm2",
]
# llama.cpp does not fold the long s in contractions.
FRAGMENTS = [fragment for fragment in v.FRAGMENTS if "ſ" not in fragment] + v.MARKERS


def assert_llama_cpp_agrees(path, fragments):
    peer = pytest.importorskip("llama_cpp").Llama(str(path), vocab_only=True, verbose=False)
    model = llama.Model(path, vocab_only=True)
    for i, text in enumerate(v.samples(1000, fragments)):
        special = i % 2 == 0
        assert model.tokenize(text, parse_special=special) == peer.tokenize(text.encode(), special=special), repr(text)


@pytest.mark.parametrize("name", [*v.FAMILIES, *ALIASES])
def test_names_mean_what_they_do_in_llama_cpp(tmp_path, name):
    keys = v.convert(tmp_path, v.byte_level_spec(name if name in v.FAMILIES else "gpt-2")) | v.ggml_keys(pre=name)
    # Its Tekken knows the case of ASCII letters alone.
    fragments = v.ASCII_FRAGMENTS if name == "tekken" else FRAGMENTS
    if name in ("deepseek-coder", "deepseek-llm"):  # It keeps wide spaces out of the ranges that these spell out.
        fragments = [fragment for fragment in fragments if fragment.isascii() or not fragment.isspace()]
    assert_llama_cpp_agrees(v.write_gguf(tmp_path / "vocab.gguf", keys), [*fragments, "whole"])


def test_sentencepiece_in_llama_cpp(tmp_path):
    keys = read_vocabulary(v.write_files(tmp_path, {"tokenizer.model": v.sentencepiece_model()}), 1000)
    assert_llama_cpp_agrees(v.write_gguf(tmp_path / "vocab.gguf", keys), [*FRAGMENTS, "<s>", "</s>", "🦙"])


@pytest.mark.network
@pytest.mark.parametrize("repository", v.PUBLISHED)
def test_published_tokenizers(tmp_path, repository):
    folder, path = v.convert_published(repository, tmp_path)
    # This class runs tokenizer.json as it stands. AutoTokenizer may put a built-in pre-tokenizer in its place.
    peer = pytest.importorskip("transformers").PreTrainedTokenizerFast.from_pretrained(folder)
    model = llama.Model(path, vocab_only=True)
    for text in v.samples(1000, FRAGMENTS):
        assert model.tokenize(text, parse_special=True) == peer.encode(text), repr(text)
    # llama.cpp has its own ways with the control bytes that SmolLM2 lacks.
    assert_llama_cpp_agrees(path, [fragment for fragment in FRAGMENTS if fragment != "\x1c"])
