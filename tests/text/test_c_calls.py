"""What only the C API reaches: raw bytes, spans, buffers and handles."""

import ctypes
from ctypes import c_int32

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capi.binding import c
from capi.session import load_model
from text import schemes as s
from text import vocabularies as v

FAILURE = -(2**31)


class Vocab:
    def __init__(self, path):
        self.model = load_model(path, vocab_only=True)
        self.handle = c.model_get_vocab(self.model)

    def call(self, name, *arguments):
        return getattr(c, name)(self.handle, *arguments)

    def tokenize(self, text, *plain, add_special=False):
        spans, out = (c_int32 * len(plain))(*plain), (c_int32 * (len(text) + 8))()
        count = self.call("tokenize_spans", text, len(text), spans, len(plain) // 2, out, len(out), add_special)
        return FAILURE if count == FAILURE else out[:count]

    def text(self, name, arguments, *options):
        out = ctypes.create_string_buffer(1024)
        count = self.call(name, *arguments, out, len(out), *options)
        return FAILURE if count == FAILURE else out.raw[:count]

    def detokenize(self, ids, remove_special=False, unparse_special=False):
        return self.text("detokenize", [(c_int32 * len(ids))(*ids), len(ids)], remove_special, unparse_special)

    def piece(self, token, lstrip=0, special=False):
        return self.text("token_to_piece", [token], lstrip, special)

    def free(self):
        c.model_free(self.model)


@pytest.fixture(scope="module")
def bpe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bpe")
    vocab = Vocab(v.write_gguf(folder / "vocab.gguf", v.convert(folder, v.byte_level_spec("tekken"))))
    yield vocab
    vocab.free()


@pytest.fixture(scope="module")
def spm(tmp_path_factory):
    tokens = ["<unk>", "<s>", "</s>", "▁", "a", "▁a", "▁▁", "gone", *(f"<0x{byte:02X}>" for byte in range(256))]
    kinds = [2, 3, 3, 1, 1, 1, 1, 5] + [6] * 256
    scores = [-float(i) for i in range(len(tokens))]
    keys = v.ggml_keys(model="llama", tokens=tokens, token_type=kinds, scores=scores, add_eos_token=True)
    vocab = Vocab(v.write_gguf(tmp_path_factory.mktemp("spm") / "vocab.gguf", keys))
    yield vocab
    vocab.free()


BROKEN_UTF8 = [b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe4\xb8", b"\xf0\x9f\x98", b"\x80", b"\0", b" "]


@given(st.lists(st.sampled_from(BROKEN_UTF8) | st.binary(max_size=2), max_size=20).map(b"".join))
def test_any_bytes_round_trip(bpe, spm, data):
    assert bpe.detokenize(bpe.tokenize(data)) == data
    assert spm.detokenize(spm.tokenize(data)) == data.replace("▁".encode(), b" ")


@pytest.mark.parametrize("scheme", ["qwen2", "gemma4", "rwkv", "wordpiece", "unigram"])
def test_invalid_bytes_pass_every_normalizer(tmp_path, scheme):
    vocab = Vocab(v.write_gguf(tmp_path / "vocab.gguf", s.keys_of(scheme, tmp_path)))
    for broken in BROKEN_UTF8[:-2]:
        text = b"a" + broken + "\u0301".encode() + broken
        if scheme == "wordpiece":
            assert vocab.tokenize(text) == vocab.tokenize(b"a")
        elif scheme == "unigram":
            assert vocab.tokenize(b"a" + broken) == [*vocab.tokenize(b"a"), vocab.call("vocab_unk")]
        else:
            assert vocab.detokenize(vocab.tokenize(text)) == text
    vocab.free()


@pytest.mark.parametrize(
    ("scheme", "expected", "size"), [("wordpiece", [3, 2, 3, 4, False], 3), ("unigram", [4, 1, 2, -1, True], 4)]
)
def test_what_rerankers_need(tmp_path, scheme, expected, size):
    vocab = Vocab(v.write_gguf(tmp_path / "vocab.gguf", s.keys_of(scheme, tmp_path)))
    assert [vocab.call(f"vocab_{role}") for role in ["type", "bos", "sep", "mask", "get_add_sep"]] == expected
    out = (c_int32 * size)()
    assert vocab.call("tokenize_pair", None, 0, None, 0, out, None, size) == size
    assert vocab.call("tokenize_pair", None, 0, None, 0, out, out, size - 1) == -size
    assert vocab.call("tokenize_pair", b"a", 1, None, 1, out, None, size) == FAILURE
    assert b"second" in c.last_error()
    vocab.free()


@given(st.lists(st.integers(0, 25), min_size=2, max_size=2).map(sorted))
def test_a_span_shields_the_control_tokens_that_it_overlaps(bpe, span):
    text = b"the <|im_end|> the<think>"
    parsed, shielded = bpe.tokenize(text), bpe.tokenize(text, 0, len(text))
    assert parsed != shielded
    assert parsed[-1] == shielded[-1] == bpe.call("vocab_n_tokens") - 1
    assert bpe.tokenize(text, *span) == (shielded if max(span[0], 4) < min(span[1], 14) else parsed)


def test_spans_do_not_cut_the_text(bpe, spm):
    assert bpe.tokenize(b"the the", 1, 2, 2, 5) == bpe.tokenize(b"the the")
    assert spm.tokenize(b"<s>a<s></s>a", 3, 7, 11, 12) == [1, 5, *(8 + byte for byte in b"<s>"), 2, 5]


@pytest.mark.parametrize("spans", [(-1, 1), (0, -1), (2, 1), (0, 4), (0, 2, 1, 3), (2, 3, 0, 1)])
def test_bad_spans(bpe, spans):
    assert bpe.tokenize(b"abc", *spans) == FAILURE
    assert b"plain span" in c.last_error()


def test_a_small_buffer_gives_the_size_needed(spm):
    assert spm.call("tokenize", b"a a", 3, None, 0, True, False) == -4
    assert spm.call("token_to_piece", 5, ctypes.create_string_buffer(1), 1, 0, False) == -2
    assert spm.call("detokenize", (c_int32 * 2)(5, 5), 2, None, 0, False, False) == -3


@pytest.mark.parametrize(
    "arguments", [(None, 1, None, 0), (b"a", -1, None, 0), (b"a", 1, None, 1), (b"a", 1, None, -1)]
)
def test_bad_buffers(spm, arguments):
    assert spm.call("tokenize", *arguments, False, False) == FAILURE
    assert c.last_status() == c.STATUS_INVALID_ARGUMENT


def test_pieces(spm):
    assert [spm.piece(token) for token in (0, 1, 5, 7, 8 + 0xE4)] == [b"", b"", b" a", b"", b"\xe4"]
    assert spm.piece(1, special=True) == b"<s>"
    assert [spm.piece(6, lstrip=n) for n in range(4)] == [b"  ", b" ", b"", b""]
    assert spm.piece(264) == FAILURE


def test_detokenize_options(spm):
    ids = spm.tokenize(b"a a", add_special=True)
    assert ids == [1, 5, 5, 2]
    assert spm.detokenize(ids) == spm.detokenize(ids, remove_special=True, unparse_special=True) == b"a a"
    assert spm.detokenize(ids, unparse_special=True) == b"<s> a a</s>"


def test_getters(spm, bpe):
    roles = ["type", "bos", "eos", "unk", "eot", "sep", "pad", "nl", "get_add_bos"]
    assert [spm.call(f"vocab_{role}") for role in roles] == [1, 1, 2, 0, -1, -1, -1, 8 + 0x0A, True]
    assert [spm.call("vocab_get_attr", token) for token in (0, 7, 4, 1, 8)] == [1, 2, 4, 8, 32]
    assert [spm.call("vocab_is_control", token) for token in (0, 1, 4)] == [False, True, False]
    assert (spm.call("vocab_get_text", 5), spm.call("vocab_get_score", 5)) == ("▁a".encode(), -5)
    assert spm.call("vocab_get_text", -1) is None
    assert bpe.piece(bpe.call("vocab_nl")) == b"\n"
    assert bpe.piece(bpe.call("vocab_eot"), special=True) == b"<|im_end|>"


def test_a_freed_vocabulary_is_an_error(tmp_path):
    vocab = Vocab(v.write_gguf(tmp_path / "vocab.gguf", {}))
    assert vocab.call("vocab_n_tokens") == 0
    vocab.free()
    assert vocab.call("vocab_n_tokens") == -1
    assert b"freed" in c.last_error()
