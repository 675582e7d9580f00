"""A checkpoint's tokenizer files to GGUF keys."""

import contextlib
import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llama.convert.vocabulary import read_vocabulary
from llama.errors import ModelFormatError, UnsupportedModelError
from text import vocabularies as v

MODEL = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}
SPEC = {
    "model": MODEL,
    "pre_tokenizer": v.byte_level(True),
    "added_tokens": [v.added("B", 3), v.added("E", 4), v.added("<u>", 5, special=False)],
}


@pytest.fixture
def read(tmp_path):
    def read(files=None, n_vocab=6, **changes):
        return read_vocabulary(v.write_files(tmp_path, {"tokenizer.json": SPEC | changes} | (files or {})), n_vocab)

    return read


def test_tokens_are_padded_to_the_embedding(read):
    keys = read(n_vocab=8)
    assert keys["tokenizer.ggml.tokens"] == ["a", "b", "ab", "B", "E", "<u>", "[PAD6]", "[PAD7]"]
    assert keys["tokenizer.ggml.token_type"].tolist() == [1, 1, 1, 3, 3, 4, 5, 5]


def test_tokens_beyond_the_embedding(read, caplog):
    assert len(read(n_vocab=5)["tokenizer.ggml.tokens"]) == 5
    assert "'<u>' has id 5" in caplog.text
    with pytest.raises(ModelFormatError, match="'ab' has id 2"):
        read(n_vocab=2)


@pytest.mark.parametrize(
    ("processor", "ids"),
    [
        (None, [2]),
        (v.template("B", "$", B=3), [3, 2]),
        (v.template("$", "E", E=4), [2, 4]),
        ({"type": "Sequence", "processors": [v.byte_level(True), v.template("B", "$", "E", B=3, E=4)]}, [3, 2, 4]),
        ({"type": "RobertaProcessing", "cls": ["B", 3], "sep": ["E", 4]}, [3, 2, 4]),
    ],
)
def test_the_post_processor_alone_adds_bos_and_eos(tmp_path, read, processor, ids):
    settings = {"add_bos_token": True, "add_eos_token": False, "bos_token": "<u>"}
    keys = read({"tokenizer_config.json": settings}, post_processor=processor)
    assert v.load(tmp_path / "vocab.gguf", keys).tokenize("ab") == ids


def test_every_eos_id_ends_generation(tmp_path, read):
    files = {
        "special_tokens_map.json": {"eos_token": {"content": "E"}, "pad_token": "a"},
        "config.json": {"bos_token_id": 3, "eos_token_id": 0},
        "generation_config.json": {"bos_token_id": None, "eos_token_id": [1, 2, 5, 99]},
    }
    keys = read(files)
    assert [keys[f"tokenizer.ggml.{role}_token_id"] for role in ("bos", "eos", "padding")] == [3, 4, 0]
    model = v.load(tmp_path / "vocab.gguf", keys)
    assert [token for token in range(6) if model.is_eog(token)] == [1, 2, 4, 5]
    assert model.detokenize([0]) == "a"


NAMED = [{"name": "default", "template": "one"}, {"name": "tool_use", "template": "two"}]
BOTH = {"chat_template": "one", "chat_template.tool_use": "two", "chat_templates": ["tool_use"]}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, {}),
        ({"tokenizer_config.json": b'\xef\xbb\xbf{"chat_template": "one"}'}, {"chat_template": "one"}),
        ({"chat_template.json": {"chat_template": "one"}}, {"chat_template": "one"}),
        ({"tokenizer_config.json": {"chat_template": NAMED}}, BOTH),
        ({"chat_template.jinja": b"one", "additional_chat_templates/tool_use.jinja": b"two"}, BOTH),
        (
            {"chat_template.jinja": b"\xef\xbb\xbfa\r\nb", "tokenizer_config.json": {"chat_template": "old"}},
            {"chat_template": "a\nb"},
        ),
    ],
)
def test_chat_templates(read, files, expected):
    assert {key.removeprefix("tokenizer."): value for key, value in read(files).items() if "chat" in key} == expected


def test_tokenizer_model_takes_its_settings_from_the_other_files(tmp_path):
    settings = {
        "add_bos_token": False,
        "legacy": False,
        "eos_token": "<|end|>",
        "added_tokens_decoder": {"1001": {"content": "<|end|>", "special": True}},
    }
    files = {
        "tokenizer.model": v.sentencepiece_model(),
        "tokenizer_config.json": settings,
        "added_tokens.json": {"<u>": 1000},
    }
    model = v.load(tmp_path / "vocab.gguf", read_vocabulary(v.write_files(tmp_path, files), 1002))
    ids = model.tokenize("<u>the<|end|>", parse_special=True)
    assert (ids[0], ids[-1]) == (1000, 1001)
    assert model.detokenize(ids) == "<u>the"
    assert model.is_eog(1001)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [v.split("x+"), v.byte_level(False)]}}, r"x\+"),
        ({"pre_tokenizer": v.byte_level(True) | {"add_prefix_space": True}}, "add_prefix_space"),
        ({"pre_tokenizer": {"type": "Whitespace"}}, "Whitespace"),
        ({"pre_tokenizer": {"type": "Metaspace", "replacement": "▁"}}, "byte_fallback"),
        ({"normalizer": {"type": "Lowercase"}}, "Lowercase"),
        ({"model": MODEL | {"type": "WordPiece"}}, "WordPiece"),
        ({"model": MODEL | {"ignore_merges": True}}, "ignore_merges"),
        ({"model": MODEL | {"end_of_word_suffix": "</w>"}}, "end_of_word_suffix"),
        ({"model": MODEL | {"unk_token": "a"}}, "unk_token"),
        ({"added_tokens": [v.added("B", 3, single_word=True)]}, "single_word"),
        ({"post_processor": v.template("B", "E", "$", B=3, E=4)}, "post-processor"),
    ],
)
def test_unknown_rules_are_refused_by_name(read, changes, named):
    with pytest.raises(UnsupportedModelError, match=named):
        read(**changes)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"model_type": "char", "vocab_size": 400}, "character"),
        ({"remove_extra_whitespaces": True}, "remove_extra"),
        ({"normalization_rule_name": "nfkc"}, "normalization"),
    ],
)
def test_unknown_sentencepiece_options_are_refused_by_name(tmp_path, options, named):
    with pytest.raises(UnsupportedModelError, match=named):
        read_vocabulary(v.write_files(tmp_path, {"tokenizer.model": v.sentencepiece_model(**options)}), 1000)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "neither tokenizer.json nor tokenizer.model"),
        ({"tokenizer.json": b'{"model": '}, "not valid JSON"),
        ({"tokenizer.json": b"[" * 100_000}, "not valid JSON"),
        ({"tokenizer.json": SPEC | {"model": MODEL | {"merges": ["b a"]}}}, "merge 'b a'"),
        ({"tokenizer.json": SPEC | {"model": MODEL | {"vocab": {"a": 0, "b": 0}}}}, "gives id 0"),
        ({"tokenizer.json": SPEC | {"added_tokens": [v.added("B", 0)]}}, "belongs to 'a'"),
        ({"tokenizer.json": SPEC | {"added_tokens": [v.added("\ud800", 3)]}}, "not valid Unicode"),
        ({"tokenizer.json": SPEC | {"post_processor": v.template("B", "$", B=9)}}, "adds a BOS token"),
        ({"tokenizer.json": SPEC, "chat_template.jinja": b"\xff"}, "not UTF-8"),
        ({"tokenizer.model": b"version https://git-lfs.github.com/spec/v1"}, "Git LFS"),
        ({"tokenizer.model": b"\x0a\x05ab"}, "cut short"),
    ],
)
def test_broken_files(tmp_path, files, message):
    with pytest.raises(ModelFormatError, match=message):
        read_vocabulary(v.write_files(tmp_path, files), 6)


def test_a_multimodal_checkpoint_keeps_its_ids_with_the_text_settings(read):
    keys = read({"config.json": {"eos_token_id": None, "text_config": {"eos_token_id": [4, 5]}}})
    assert (keys["tokenizer.ggml.eos_token_id"], keys["tokenizer.llama_engine.eog_token_ids"].tolist()) == (4, [5])


OTHER_MODELS = [
    {},
    {
        "model": {"type": "WordPiece", "vocab": {"a": 0, "##b": 1, "U": 2}, "unk_token": "U"},
        "normalizer": {"type": "BertNormalizer", "lowercase": True},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
    },
    {
        "model": {"type": "Unigram", "vocab": [["a", -1.0], ["b", -2], ["U", 0.0]], "unk_id": 2},
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": "AAAA"},
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁"},
    },
]


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@given(st.data())
def test_any_damage_is_read_or_refused_with_a_typed_error(tmp_path_factory, data):
    settings = {"eos_token": "E", "chat_template": NAMED, "added_tokens_decoder": {"3": v.added("B", 3)}}
    spec = SPEC | {"post_processor": v.template("B", "$", B=3)} | data.draw(st.sampled_from(OTHER_MODELS))
    files = {"tokenizer.json": spec, "tokenizer_config.json": settings}
    files = copy.deepcopy(files | {"config.json": {"eos_token_id": [4]}})
    parent, key = data.draw(st.sampled_from(list(places(files))))
    parent[key] = data.draw(st.sampled_from([None, True, -1, 2**70, 0.5, "", [], [[]], {}, {"x": {}}]))
    proto = bytearray(v.sentencepiece_model())
    proto[data.draw(st.integers(-200, 200))] = data.draw(st.integers(0, 255))
    for damaged in (files, {"tokenizer.model": bytes(proto)}):
        with contextlib.suppress(ModelFormatError):
            keys = read_vocabulary(v.write_files(tmp_path_factory.mktemp("damaged"), damaged), 1000)
            assert len(keys["tokenizer.ggml.tokens"]) == 1000
