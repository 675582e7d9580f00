"""Our ids against those of `tokenizers` and `sentencepiece`, from the checkpoint's files onwards."""

import json
import unicodedata
from pathlib import Path

import pytest
import sentencepiece
from hypothesis import given, settings

import llama
from llama.convert.vocabulary import read_vocabulary
from llama.model import handle_of
from text import schemes as s
from text import vocabularies as v

VECTORS = Path(__file__).parents[3] / "shared/data/tokenizers"


@pytest.mark.parametrize("family", v.FAMILIES)
def test_byte_level_families(tmp_path, family):
    spec = v.byte_level_spec(family)
    model, encode = v.load_spec(tmp_path, spec), v.reference(spec)
    assert model.metadata["tokenizer.ggml.pre"] == family
    v.assert_agrees(model, encode, fragments=[*v.FRAGMENTS, *v.MARKERS, "whole"])

    @settings(max_examples=30)
    @given(v.texts)
    def round_trips(text):
        text = unicodedata.normalize("NFC", text) if family in v.NFC_FAMILIES else text
        assert model.detokenize(model.tokenize(text)) == text
        assert model.detokenize(model.tokenize(text, parse_special=True), special=True) == text

    round_trips()


@pytest.mark.parametrize("name", ["default", None])
def test_default_pretokenizer(tmp_path, name):
    spec = v.byte_level_spec()
    model = v.load(tmp_path / "vocab.gguf", v.convert(tmp_path, spec) | v.ggml_keys(pre=name))
    cuts = map(v.split, [r"[\p{P}$+<=>^~|]+", v.rules.GPT2, r"\p{N}+", "[0-9][0-9][0-9]"])
    spec["pre_tokenizer"]["pretokenizers"] = [*cuts, v.byte_level(False)]
    v.assert_agrees(model, v.reference(spec))


def test_remembered_words_are_told_apart(tmp_path):
    """These share their size and first sixteen bytes, or are too long to keep, or differ by NULs at the end."""
    spec = v.byte_level_spec()
    stems = ["the" * 6, "the" * 90, "." * 14 + "\0"]
    text = " ".join(v.samples(40, [f" {stem}{end}" for stem in stems for end in ["", "a", "b", "\0", "ab", "ba"]]))
    assert v.load_spec(tmp_path, spec).tokenize(text) == v.reference(spec)(text)


def test_a_byte_with_no_token_is_left_out_before_merging(tmp_path):
    spec = v.byte_level_spec(without=v.spell("\0b"))
    model = v.load_spec(tmp_path, spec)
    assert model.tokenize("tbhe") == model.tokenize("the") == [spec["model"]["vocab"]["the"]]
    assert model.tokenize("\0") == []


def test_markers_strip_white_space(tmp_path):
    spec = v.byte_level_spec()
    spec["added_tokens"][0]["lstrip"] = spec["added_tokens"][1]["rstrip"] = True
    v.assert_agrees(v.load_spec(tmp_path, spec), v.reference(spec), fragments=[*" \n\u3000a", *v.MARKERS])


def test_the_leftmost_marker_wins_and_then_the_longest(tmp_path):
    spec = v.byte_level_spec()
    for name in ["xy", "xyz", "yzzy", "zx", "xyzxyz"]:
        spec["added_tokens"].append(v.added(name, v.size_of(spec)))
    v.assert_agrees(v.load_spec(tmp_path, spec), v.reference(spec), fragments="xyz")


@pytest.mark.parametrize("scheme", ["legacy", "first", "always", "never"])
def test_sentencepiece_style_json(tmp_path, scheme):
    spec = v.sentencepiece_spec(scheme)
    v.assert_agrees(v.load_spec(tmp_path, spec), v.reference(spec), fragments=[*v.FRAGMENTS, *v.MARKERS, *"▁ß🦙"])


@pytest.mark.parametrize(
    "options", [{}, {"add_dummy_prefix": False}, {"split_by_whitespace": False}, {"byte_fallback": False}], ids=str
)
def test_sentencepiece_models(tmp_path, options):
    proto = v.sentencepiece_model(**options)
    processor = sentencepiece.SentencePieceProcessor(model_proto=proto)
    model = v.load(tmp_path / "vocab.gguf", read_vocabulary(v.write_files(tmp_path, {"tokenizer.model": proto}), 1000))

    @given(v.texts)
    def check(text):
        ids = model.tokenize(text)
        assert ids == processor.encode(text, add_bos=True)
        if options.get("byte_fallback", True):
            assert model.detokenize(ids) == text.replace("▁", " ")

    check()
    v.assert_agrees(model, lambda text: processor.encode(text, add_bos=True), fragments=[*v.FRAGMENTS, *"▁ß🦙"])


@pytest.mark.skipif(not VECTORS.is_dir(), reason="needs the vectors in ../shared/data/tokenizers")
@pytest.mark.parametrize("name", ["bert-bge", "deepseek-coder", "falcon", "gpt-2", "starcoder", "llama-spm"])
def test_published_vectors(name):
    path = VECTORS / f"ggml-vocab-{name}.gguf"
    texts = Path(f"{path}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    model = llama.Model(path, vocab_only=True)
    assert texts
    for text, line in zip(texts, Path(f"{path}.out").read_text().splitlines(), strict=True):
        ids = [int(word) for word in line.split()]
        assert model.tokenize(text, add_special=False) == ids
        assert model.detokenize(ids) == text or name == "bert-bge"


@pytest.mark.network
@pytest.mark.parametrize("repository", v.PUBLISHED)
def test_published_tokenizers(tmp_path, repository):
    folder, path = v.convert_published(repository, tmp_path)
    spec = json.loads((folder / "tokenizer.json").read_bytes())
    encode = v.reference(spec)
    model = llama.Model(path, vocab_only=True)
    fragments = [*s.FRAGMENTS, *(token["content"] for token in spec["added_tokens"][:3]), "\x04"]
    v.assert_agrees(model, encode, fragments=fragments, count=5000)
    # Surrogates, and the numbers added after Unicode 16, which `tokenizers` knows in Digits but not in its patterns.
    left_out = {*range(0xD800, 0xE000), *range(0x11DE0, 0x11DEA), *range(0x16FF4, 0x16FF7)}
    left_out |= {0x1246F, *range(0x12475, 0x12480), *range(0x12550, 0x12687)}
    # Beside these, the class of a character shows in the ids.
    for start in range(0, 0x32400, 0x100):
        characters = [chr(code) for code in range(start, start + 0x100) if code not in left_out]
        text = "".join(f"{c}'s  {c}\u0301 a{c}b " for c in characters)
        assert model.tokenize(text) == encode(text), hex(start)

    # Other converters say less. Flan-T5's last space is a token only by its tokenizer.json, which they do not read.
    keys = s.as_published(read_vocabulary(folder, model.n_vocab))
    if "SmolLM3" in repository:
        keys |= v.ggml_keys(pre="smaug-bpe")
    published = v.load(tmp_path / "published.gguf", keys, "smollm3" if "SmolLM3" in repository else "llama")
    for text in v.samples(1000, [fragment for fragment in s.FRAGMENTS if fragment != "\x85"]):
        assert published.tokenize(text + "!") == encode(text + "!"), repr(text)
    pairs = [handle_of(each).tokenize_pair(b"Why?", b"Because.")[0] for each in (model, published)]
    assert pairs[0] == pairs[1]
