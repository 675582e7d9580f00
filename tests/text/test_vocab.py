"""Hard input, special tokens, and files that are wrong."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from llama.errors import ModelFormatError, UnsupportedModelError
from text import schemes as s
from text import vocabularies as v

SMALL = {
    "model": "gpt2",
    "pre": "gpt-2",
    "tokens": ["a", "b", "ab", "<c>"],
    "token_type": [1, 1, 1, 3],
    "merges": ["a b"],
}


@pytest.fixture
def small(tmp_path):
    return lambda **changes: v.load(tmp_path / "vocab.gguf", v.ggml_keys(**SMALL | changes))


DISTINCT_FAMILIES = [family for family in v.FAMILIES if family not in ("olmo", "dbrx")]
LOSSY = ["wordpiece", "unigram"]


@pytest.fixture(scope="module", params=[*DISTINCT_FAMILIES, "sentencepiece", "gemma4", "rwkv", *LOSSY])
def scheme(request):
    return request.param


@pytest.fixture(scope="module")
def model(scheme, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vocab")
    return v.load(folder / "vocab.gguf", s.keys_of(scheme, folder))


def test_long_runs_take_linear_time_and_round_trip(scheme, model):
    for unit in ["Z", " ", ".", "中", "1", "\n", "\0", "\u0301\u0323", "\u0600", "<|im_"]:
        text = unit * (131_072 // len(unit.encode())) + "!"
        start = time.thread_time()
        ids = model.tokenize(text, parse_special=True)
        assert time.thread_time() - start < 1, repr(unit)  # Quadratic work would be 10^9 steps or more.
        if scheme in v.NFC_FAMILIES and unit == "\u0301\u0323":
            text = "".join(sorted(text, reverse=True))
        assert model.detokenize(ids) == text or scheme in LOSSY


def test_empty_text(model):
    assert model.tokenize("", add_special=False) == []
    assert model.detokenize([]) == ""


def test_threads_share_a_vocabulary(model):
    texts = [text * 20 for text in v.samples(50)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(model.tokenize, texts)) == [model.tokenize(text) for text in texts]


def test_bos_and_eos_are_added_on_request(small):
    model = small(bos_token_id=np.uint32(3), eos_token_id=np.uint32(1), add_bos_token=True, add_eos_token=True)
    assert model.tokenize("ab") == [3, 2, 1]
    assert model.tokenize("") == [3, 1]
    assert model.tokenize("ab", add_special=False) == [2]


@pytest.mark.parametrize(("pre", "ids"), [("llama-bpe", [3, 0]), ("tekken", [3, 0]), ("dbrx", [0])])
def test_the_family_decides_on_bos_where_the_file_is_silent(small, pre, ids):
    assert small(pre=pre, bos_token_id=3).tokenize("a") == ids


@pytest.mark.parametrize("changes", [{}, {"pre": "llama-bpe"}, {"model": "llama", "add_space_prefix": False}], ids=str)
def test_text_never_merges_into_a_control_token(small, changes):
    model = small(token_type=[1, 1, 3, 3], add_bos_token=False, **changes)
    assert model.tokenize("ab") == [0, 1]
    assert model.tokenize("ab", parse_special=True) == [2]


def test_user_defined_tokens_always_match_and_print(small):
    model = small(token_type=[1, 1, 1, 4])
    assert model.tokenize("a<c>") == [0, 3]
    assert model.detokenize([0, 3]) == "a<c>"


def test_tokens_outside_the_byte_alphabet_decode_as_stored(small):
    assert small(tokens=["a", "b", "ab", "é 中"], token_type=None).detokenize([0, 3]) == "aé 中"


def test_what_ends_generation(small):
    kinds = {"a": 1, "b": 1, "ab": 1, "eos": 3, "eot": 3, "eom": 3, "<|im_end|>": 1, "<eos>": 3, "</s>": 1, "<c>": 3}
    model = small(tokens=list(kinds), token_type=list(kinds.values()), eos_token_id=3, eot_token_id=4, eom_token_id=5)
    assert [name for i, name in enumerate(kinds) if model.is_eog(i)] == ["eos", "eot", "eom", "<|im_end|>", "<eos>"]
    assert model.detokenize([6, 8]) == "</s>"


@pytest.mark.parametrize(
    ("ends", "others"),
    [
        (["<|return|>", "<|call|>", "<|endoftext|>"], ["<|end|>", "<|start|>", "<|channel|>"]),
        (["<|end|>", "<|endoftext|>"], ["<|user|>"]),
        (["<eos>", "<end_of_turn>"], ["<start_of_turn>"]),
        (["<eos>", "<turn|>", "<|tool_response>"], ["<|turn>", "<tool_call|>", "<channel|>"]),
        (["<|eot|>", "<|end_of_text|>"], ["<|eom|>"]),
        (["<|eom|>", "<|endoftext|>"], ["<|bom|>"]),
    ],
    ids=["gpt-oss", "phi3", "gemma3", "gemma4", "muse-glimmer", "jamba"],
)
def test_what_ends_a_familys_turn(small, ends, others):
    tokens = ["a", "b", "ab", *others, *ends]
    model = small(tokens=tokens, token_type=[1] * 3 + [3] * len(others + ends))
    assert [name for i, name in enumerate(tokens) if model.is_eog(i)] == ends


def test_a_list_of_eos_ids(small):
    model = small(eos_token_ids=[1, 3])
    assert [token for token in range(4) if model.is_eog(token)] == [1, 3]


@pytest.mark.parametrize(
    ("architecture", "stated", "ids"),
    [("phi3", None, [3, 4, 1, 5, 4]), ("phi3", "", [3, 5, 4, 1, 5, 4]), ("llama", None, [3, 5, 4, 1, 5, 4])],
)
def test_a_published_phi3_strips_after_its_markers(tmp_path, architecture, stated, ids):
    tokens = ["<unk>", "<s>", "</s>", "<|user|>", "▁a", "▁"]
    keys = v.ggml_keys(model="llama", tokens=tokens, token_type=[2, 3, 3, 3, 1, 1])
    model = v.load(tmp_path / "vocab.gguf", keys | {"tokenizer.llama_engine.normalizer": stated}, architecture)
    assert model.tokenize("<|user|> a<s> a", add_special=False, parse_special=True) == ids


@pytest.mark.parametrize(
    ("architecture", "scheme", "start"), [("gemma3", "llama", "<start_of_turn>"), ("gemma4", "gemma4", "<|turn>")]
)
def test_a_published_gemma_has_its_markers_however_it_marks_them(tmp_path, architecture, scheme, start):
    tokens = ["<pad>", "<eos>", "<bos>", "<unk>", start, "a", "aa", "<end_of_turn>"]
    keys = v.ggml_keys(model=scheme, tokens=tokens, token_type=[1] * 8, merges=["a a"], bos_token_id=2, eos_token_id=7)
    model = v.load(tmp_path / "vocab.gguf", keys, architecture)
    assert model.tokenize(f"<bos>{start}aa<eos>", add_special=False, parse_special=True) == [2, 4, 6, 1]
    assert model.is_eog(1)


@pytest.mark.parametrize(("normalizer", "ids"), [(None, [1, 0]), ("", [0])], ids=["published", "ours"])
def test_a_published_gemma4_adds_bos_whatever_it_says(tmp_path, normalizer, ids):
    keys = v.ggml_keys(model="gemma4", tokens=["a", "<bos>", "aa"], merges=["a a"], bos_token_id=1, add_bos_token=False)
    model = v.load(tmp_path / "vocab.gguf", keys | {"tokenizer.llama_engine.normalizer": normalizer}, "gemma4")
    assert model.tokenize("a") == ids


@pytest.mark.parametrize(("architecture", "ids"), [("smollm3", [3]), ("llama", [1, 0])])
def test_a_published_smollm3_takes_whole_words(tmp_path, architecture, ids):
    keys = v.ggml_keys(**SMALL | {"pre": "smaug-bpe", "tokens": ["a", "b", "ab", "ba"], "token_type": None})
    assert v.load(tmp_path / "vocab.gguf", keys, architecture).tokenize("ba") == ids


@pytest.mark.parametrize("none", [-1, np.uint32(0xFFFFFFFF)])
def test_minus_one_means_no_token(small, none):
    assert small(bos_token_id=none, add_bos_token=True).tokenize("a") == [0]


@pytest.mark.parametrize("name", [None, "none", "no_vocab"])
def test_a_file_with_no_tokenizer(tmp_path, name):
    model = v.load(tmp_path / "vocab.gguf", {"tokenizer.ggml.model": name, "llama.vocab_size": 7})
    assert model.n_vocab == 7
    assert not model.is_eog(6)
    with pytest.raises(ValueError, match="no tokenizer"):
        model.tokenize("a")


@pytest.mark.parametrize("token", [-2, 4])
def test_an_id_out_of_range(small, token):
    with pytest.raises(ValueError, match=f"token id {token} is out of range"):
        small().detokenize([token])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tokens": None}, "tokens is missing"),
        ({"tokens": [1, 2, 3, 4]}, "tokenizer.ggml.tokens"),
        ({"token_type": [1]}, "token_type has 1 entries for 4"),
        ({"token_type": [1, 1, 1, 7]}, "unknown type 7"),
        ({"scores": [0.0] * 5}, "scores has 5 entries for 4"),
        ({"scores": [0.0, float("nan"), 0.0, 0.0]}, "not a number for token 1"),
        ({"merges": None}, "merges is missing"),
        ({"merges": ["ab"]}, "not two tokens"),
        ({"merges": ["a z"]}, "token 'z'"),
        ({"merges": ["b a"]}, "token 'ba'"),
        ({"eos_token_id": 4}, "eos_token_id names token 4"),
        ({"bos_token_id": -2}, "bos_token_id names token -2"),
        ({"tokens": ["a", "b", "ab", "c" * 1025]}, "limit is 1024"),
        ({"model": "llama", "token_type": [1, 1, 1, 6]}, "marked as a byte"),
    ],
)
def test_a_corrupt_vocabulary(small, changes, message):
    with pytest.raises(ModelFormatError, match=message):
        small(**changes)


@pytest.mark.parametrize("key", ["model", "pre"])
def test_an_unknown_tokenizer_is_named(small, key):
    with pytest.raises(UnsupportedModelError, match="'novel'"):
        small(**{key: "novel"})
