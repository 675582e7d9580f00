"""WordPiece, Unigram, Gemma's BPE and RWKV's longest match, with their normalizers and their pairs of texts."""

import unicodedata

import numpy as np
import pytest
import sentencepiece
from hypothesis import given, settings
from hypothesis import strategies as st

from llama.convert.vocabulary import RWKV_FILE, read_vocabulary
from llama.errors import ModelFormatError, UnsupportedModelError
from llama.model import handle_of
from text import schemes as s
from text import vocabularies as v

BERT_FRAGMENTS = [*s.FRAGMENTS, "[SEP]", "[sep]", "##"]
SPM_FRAGMENTS = [*s.FRAGMENTS, "</s>", "🦙"]


def assert_converts(folder, spec, fragments, *, published=False):
    keys = v.convert(folder, spec)
    model = v.load(folder / "vocab.gguf", s.as_published(keys) if published else keys)
    v.assert_agrees(model, v.reference(spec), fragments=fragments, count=400)
    return model


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lowercase": False},
        {"strip_accents": False},
        {"lowercase": False, "strip_accents": True},
        {"handle_chinese_chars": False, "longest": 3},
    ],
    ids=str,
)
def test_wordpiece(tmp_path, options):
    assert_converts(tmp_path, s.wordpiece_spec(**options), BERT_FRAGMENTS)


@pytest.mark.parametrize("lowercase", [True, False])
def test_a_published_wordpiece_shows_its_case_by_its_tokens(tmp_path, lowercase):
    model = assert_converts(tmp_path, s.wordpiece_spec(lowercase=lowercase), BERT_FRAGMENTS, published=True)
    assert 1 not in model.tokenize("a" * 100)
    assert model.tokenize("a" * 101) == [2, 1, 3]
    assert model.detokenize(model.tokenize(" The\tabs, ")) == ("the abs ," if lowercase else "The abs ,")


def test_added_tokens_may_be_found_after_normalizing(tmp_path):
    spec = s.wordpiece_spec()
    size = v.size_of(spec)
    spec["added_tokens"] += [v.added("ÉT", size, False, normalized=True), v.added("HTTP", size + 1, False)]
    model = assert_converts(tmp_path, spec, [*"éEtT a", "HTTP", "http"])
    assert model.tokenize("et HTTP", add_special=False) == [size, size + 1]


@pytest.mark.parametrize("style", s.UNIGRAM_STYLES)
def test_unigram(tmp_path, style):
    assert_converts(tmp_path, s.unigram_spec(style), SPM_FRAGMENTS)


def test_a_published_unigram(tmp_path):
    assert_converts(tmp_path, s.unigram_spec(), SPM_FRAGMENTS, published=True)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"mapped": False, "byte_fallback": True},
        {"mapped": False, "remove_extra_whitespaces": False, "split_by_whitespace": False},
    ],
    ids=str,
)
def test_unigram_from_sentencepiece(tmp_path, options):
    proto = s.unigram_model(**options)
    processor = sentencepiece.SentencePieceProcessor(model_proto=proto)
    size = processor.get_piece_size()
    model = v.load(tmp_path / "v.gguf", read_vocabulary(v.write_files(tmp_path, {"spiece.model": proto}), size + 100))
    assert model.tokenize("<extra_id_0><extra_id_99>", parse_special=True) == [size + 99, size, 2]

    def score(ids):
        return sum(map(processor.get_score, ids))

    # SentencePiece maps marks in its own way, and breaks ties by the rounding of its running sum.
    for text in v.samples(300, [fragment for fragment in v.FRAGMENTS if fragment not in "\u0301\u093e\u200d"]):
        ours, theirs = model.tokenize(text), processor.encode(text, add_eos=True)
        assert processor.decode(ours) == processor.decode(theirs), repr(text)
        assert score(ours) == pytest.approx(score(theirs), abs=1e-3), repr(text)


@pytest.mark.parametrize(("generation", "name"), [(3, "llama"), (4, "gemma4")])
def test_gemma(tmp_path, generation, name):
    keys = s.gemma_keys(tmp_path, generation)
    assert keys["tokenizer.ggml.model"] == name
    encode = v.reference(s.gemma_spec(shuffled=generation == 4))
    v.assert_agrees(v.load(tmp_path / "ours.gguf", keys), encode, fragments=SPM_FRAGMENTS, count=400)

    silent = s.as_published(keys) | v.ggml_keys(model="llama", add_space_prefix=None, add_bos_token=None)
    model = v.load(tmp_path / "theirs.gguf", silent, architecture=f"gemma{generation}")
    v.assert_agrees(model, encode, fragments=SPM_FRAGMENTS, count=100)


def test_rwkv_takes_the_longest_token(tmp_path):
    model = v.load(tmp_path / "vocab.gguf", s.rwkv_keys(tmp_path))
    ids = {token: token_id for token_id, token in enumerate(s.rwkv_tokens(), 1)}
    longest = max(map(len, ids))

    def encode(text):
        data, found = text.encode(), []
        while data:
            token = next(data[:size] for size in range(longest, 0, -1) if data[:size] in ids)
            found.append(ids[token])
            data = data[len(token) :]
        assert model.detokenize(found) == text
        return found

    v.assert_agrees(model, encode, fragments=[*v.FRAGMENTS, *'\\n"'], count=300)
    assert [token for token in range(model.n_vocab) if model.is_eog(token)] == [0, ids[b"\n\n"]]


@pytest.mark.parametrize(
    ("line", "message"),
    [("1 'a' 2", "has 1 bytes"), ("1 a 1", "not an id"), ("0 'a' 1", "taken"), (r"1 '\x' 1", "bad line")],
)
def test_a_broken_rwkv_line(tmp_path, line, message):
    with pytest.raises(ModelFormatError, match=message):
        read_vocabulary(v.write_files(tmp_path, {RWKV_FILE: line.encode()}), 2)


@pytest.mark.parametrize("family", ["qwen2", "qwen35", "olmo"])
def test_published_files_imply_nfc(tmp_path, family):
    model = assert_converts(tmp_path, v.byte_level_spec(family), s.FRAGMENTS, published=True)
    assert model.detokenize(model.tokenize("e\u0302\u0323 \u1100\u1161\u11a8 \u212b")) == "ệ 각 Å"


def test_nfc_on_every_character_that_it_can_change(tmp_path):
    model = v.load_spec(tmp_path, v.byte_level_spec("qwen2"))
    old = unicodedata.ucd_3_2_0  # Later editions never change what these become.
    text = "".join(c for c in map(chr, range(0x30000)) if old.combining(c) or old.normalize("NFD", c) != c)
    for form in (text, unicodedata.normalize("NFD", text)):
        assert model.detokenize(model.tokenize(form)) == unicodedata.normalize("NFC", text)


def test_a_converted_file_without_nfc_goes_without(tmp_path):
    model = v.load_spec(tmp_path, v.byte_level_spec("qwen2") | {"normalizer": None})
    assert model.detokenize(model.tokenize("e\u0301")) == "e\u0301"


def pair_of(model, first, second):
    return handle_of(model).tokenize_pair(first.encode(), second.encode())


@pytest.mark.parametrize("published", [False, True])
def test_pairs(tmp_path, published):
    def load(scheme):
        keys = s.keys_of(scheme, tmp_path)
        model = v.load(tmp_path / f"{scheme}.gguf", s.as_published(keys) if published else keys)
        return model, model.tokenize("the", add_special=False), model.tokenize("[SEP]</s>", add_special=False)

    bert, a, b = load("wordpiece")
    assert pair_of(bert, "the", "[SEP]</s>") == ([2, *a, 3, *b, 3], [0] * (len(a) + 2) + [1] * (len(b) + 1))
    assert pair_of(bert, "", "") == ([2, 3, 3], [0, 0, 1])
    xlm, a, b = load("unigram")
    assert pair_of(xlm, "the", "[SEP]</s>") == ([1, *a, 2, 2, *b, 2], [0] * (len(a) + len(b) + 4))


def test_a_pair_follows_any_template(tmp_path):
    spec = s.gemma_spec()
    spec["post_processor"]["pair"].insert(2, {"SpecialToken": {"id": "<s>", "type_id": 1}})
    model = v.load_spec(tmp_path, spec)
    ids = model.tokenize("a")
    assert pair_of(model, "a", "a") == (ids * 2, [0, 0, 1, 1])


@pytest.mark.parametrize(
    ("spec", "changes", "named"),
    [
        (s.wordpiece_spec, {"normalizer": {"type": "NFKD"}}, "NFKD"),
        (s.wordpiece_spec, {"pre_tokenizer": {"type": "Whitespace"}}, "Whitespace"),
        (s.unigram_spec, {"normalizer": {"type": "Lowercase"}}, "Lowercase"),
        (s.unigram_spec, {"pre_tokenizer": {"type": "WhitespaceSplit"}}, "WhitespaceSplit"),
        (s.unigram_spec, {"model": {"type": "WordLevel"}}, "WordLevel"),
    ],
)
def test_unknown_rules_are_refused_by_name(tmp_path, spec, changes, named):
    with pytest.raises(UnsupportedModelError, match=named):
        read_vocabulary(v.write_files(tmp_path, {"tokenizer.json": spec() | changes}), 5000)


@pytest.fixture(scope="module")
def unigram_keys(tmp_path_factory):
    return s.keys_of("unigram", tmp_path_factory.mktemp("unigram"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ggml.scores": None}, "scores is missing"),
        ({"ggml.precompiled_charsmap": None}, "charsmap is missing"),
        ({"ggml.precompiled_charsmap": [1, 2]}, "not an array of bytes"),
        ({"ggml.precompiled_charsmap": np.array([8, 0], np.uint8)}, "cannot hold"),
        ({"ggml.precompiled_charsmap": np.array([8, 0, 0, 0, 0, 0, 0, 0], np.uint8)}, "cannot hold"),
        ({"llama_engine.normalizer": "nfc nfc"}, "repeats 'nfc'"),
        ({"llama_engine.normalizer": "novel"}, "normalizer 'novel'"),
        ({"llama_engine.pair_token_ids": [1, -1, 2, 2, -1, 2]}, "one place for each text"),
        ({"llama_engine.pair_token_types": [0]}, "a type for each"),
        ({"llama_engine.pair_token_ids": [1, -1, 2, 2, -2, 9999]}, "token 9999"),
        ({"ggml.model": "bert", "ggml.unknown_token_id": None}, "no unknown token"),
    ],
)
def test_a_corrupt_vocabulary(tmp_path, unigram_keys, changes, message):
    with pytest.raises(ModelFormatError, match=message):
        v.load(tmp_path / "vocab.gguf", unigram_keys | {f"tokenizer.{key}": value for key, value in changes.items()})


def test_a_broken_escape(tmp_path):
    with pytest.raises(ModelFormatError, match="broken escape"):
        v.load(tmp_path / "vocab.gguf", v.ggml_keys(model="rwkv", tokens=["a", r"\x4"]))


@settings(max_examples=30)
@given(st.integers(0, 2**32 - 1), st.integers(0, 2**32 - 1), st.binary(max_size=4))
def test_any_character_map_is_applied_or_refused(tmp_path_factory, node, leaf, replacements):
    """The root leads from "a" to a node, which may lead anywhere."""
    units = np.full(257, leaf, np.uint32)
    units[:2] = 1024, 0
    units[1 + ord("a")] = node & 0x7FFFFE00 | 0x100 | ord("a")
    keys = v.ggml_keys(model="t5", tokens=["<unk>", "▁", "b"], scores=[0.0] * 3, remove_extra_whitespaces=False)
    keys |= v.ggml_keys(precompiled_charsmap=np.frombuffer(units.tobytes() + replacements, np.uint8))
    try:
        ids = v.load(tmp_path_factory.getbasetemp() / "map.gguf", keys).tokenize("ba\u0301")
    except ModelFormatError as error:
        ids = str(error)
    assert ids[0] == 1 or "no end" in ids
