"""llama.cpp on the files that we write, and transformers on the checkpoints that they come from."""

import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest

import llama
from llama.convert.vocabulary import read_vocabulary
from llama.model import handle_of
from peers.tools import peer_python
from text import schemes as s
from text import vocabularies as v

pytestmark = pytest.mark.peers

ALIASES = [
    "default",
    "mpt",
    "roberta-bpe",
    "falcon-h1",
    "lfm2",
    "pixtral",
    "llama4",
    "glm4",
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
# For BERT it keeps one letter of a Hangul syllable, drops every mark, takes U+0085 for a space, and may begin a word
# with a continuation, which is all that the small vocabulary has for the kana.
BERT_FRAGMENTS = [fragment for fragment in FRAGMENTS if fragment not in "한あ\u093e\x85"]
# It maps characters as SentencePiece does, which differs before marks.
UNIGRAM_FRAGMENTS = [fragment for fragment in FRAGMENTS if fragment not in "\u0301\u093e\u200d\x85"]


def assert_llama_cpp_agrees(path, fragments):
    peer = pytest.importorskip("llama_cpp").Llama(str(path), vocab_only=True, verbose=False)
    model = llama.Model(path, vocab_only=True)
    is_unigram = model.metadata["tokenizer.ggml.model"] == "t5"
    for i, sample in enumerate(v.samples(1000, fragments)):
        special = i % 2 == 0
        # llama.cpp never composes, and makes no token of the space that ends a text for Flan-T5.
        text = unicodedata.normalize("NFC", sample) + ("!" if is_unigram else "")
        assert model.tokenize(text, parse_special=special) == peer.tokenize(text.encode(), special=special), repr(text)


@pytest.mark.parametrize("name", [*v.FAMILIES, *ALIASES])
def test_names_mean_what_they_do_in_llama_cpp(tmp_path, name):
    keys = s.as_published(s.keys_of(name if name in v.FAMILIES else "gpt-2", tmp_path)) | v.ggml_keys(pre=name)
    # It knows the case of ASCII letters alone, and always merges for the names that follow Tekken.
    fragments = v.ASCII_FRAGMENTS if name in ("tekken", "gpt-4o", "llama4") else FRAGMENTS
    if name in ("gpt-4o", "llama4"):
        keys["tokenizer.llama_engine.whole_words"] = False
    if name in ("deepseek-coder", "deepseek-llm"):  # It keeps wide spaces out of the ranges that these spell out.
        fragments = [fragment for fragment in fragments if fragment.isascii() or not fragment.isspace()]
    assert_llama_cpp_agrees(v.write_gguf(tmp_path / "vocab.gguf", keys), [*fragments, "whole"])


def test_sentencepiece_in_llama_cpp(tmp_path):
    keys = read_vocabulary(v.write_files(tmp_path, {"tokenizer.model": v.sentencepiece_model()}), 1000)
    assert_llama_cpp_agrees(v.write_gguf(tmp_path / "vocab.gguf", keys), [*FRAGMENTS, "<s>", "</s>", "🦙"])


@pytest.mark.parametrize(
    ("scheme", "fragments"),
    [
        ("gemma3", [*FRAGMENTS, "</s>", "🦙"]),
        ("gemma4", [*(fragment for fragment in FRAGMENTS if "\n" not in fragment), "</s>", "🦙"]),
        ("rwkv", [*FRAGMENTS, *'\\n"']),
        ("wordpiece", BERT_FRAGMENTS),
        ("unigram", UNIGRAM_FRAGMENTS),
    ],
)
def test_other_schemes_in_llama_cpp(tmp_path, scheme, fragments):
    assert_llama_cpp_agrees(v.write_gguf(tmp_path / "vocab.gguf", s.keys_of(scheme, tmp_path)), fragments)


@pytest.mark.network
@pytest.mark.parametrize("repository", v.PUBLISHED)
def test_published_tokenizers(tmp_path, repository):
    folder, path = v.convert_published(repository, tmp_path)
    # This class runs tokenizer.json as it stands. AutoTokenizer may put a built-in pre-tokenizer in its place.
    peer = pytest.importorskip("transformers").PreTrainedTokenizerFast.from_pretrained(folder)
    model = llama.Model(path, vocab_only=True)
    for text in v.samples(1000, s.FRAGMENTS):
        assert model.tokenize(text, parse_special=True) == peer.encode(text), repr(text)
    ids, types = handle_of(model).tokenize_pair(b"Why?", b"Because.")
    pair = peer("Why?", "Because.", return_token_type_ids=True)
    assert ids == pair["input_ids"]
    assert types == pair["token_type_ids"] or model.metadata["tokenizer.ggml.model"] == "gpt2"

    # llama.cpp has its own ways with the control bytes that SmolLM2 lacks.
    fragments = {"bert": BERT_FRAGMENTS, "t5": UNIGRAM_FRAGMENTS}.get(model.metadata["tokenizer.ggml.model"], FRAGMENTS)
    assert_llama_cpp_agrees(path, [fragment for fragment in fragments if fragment != "\x1c"])


def test_the_benchmark_compares_ids(tmp_path):
    path = v.write_gguf(tmp_path / "qwen.gguf", s.keys_of("qwen2", tmp_path))
    script = Path(__file__).parents[1] / "bench/tokenizing.py"
    for text, same in [("the é", "yes"), ("the e\u0301", "no")]:
        (tmp_path / "text").write_text(text * 1000, encoding="utf-8")
        command = [sys.executable, script, path, "-f", tmp_path / "text", "--peer-python", peer_python("llama_cpp")]
        assert subprocess.check_output(command, text=True).splitlines()[2].endswith(f"| {same} |")
