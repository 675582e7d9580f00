"""Small vocabularies, trained on the spot, and the text to try them on."""

import functools
import io
import json
import random
from pathlib import Path

import gguf
import numpy as np
import sentencepiece
import tokenizers
from huggingface_hub import snapshot_download
from hypothesis import strategies as st

import llama
from llama.convert import vocabulary_rules as rules
from llama.convert.vocabulary import read_vocabulary

ASCII_FRAGMENTS = [
    *"abstAST019 \t\r\n'.,/!$`^<_", "the", " the", "The", "HTTP", "  ", "   ", "\r\n", "\n\n", "12", "345",
    "'s", "'S", "'t", "'re", "'VE", "'m", "'ll", "'Ll", "'d",
]  # fmt: skip
# One or two of every class that a pre-tokenizer tells apart.
FRAGMENTS = [
    *ASCII_FRAGMENTS, *"éÉǅʰ中한あאЖж²٣Ⅷ。！“€😀ſ\u0301\u093e\u00a0\u3000\u2028\u0085\u200d\x00\x1c", "'ſ"
]  # fmt: skip
MARKERS = ["<|im_start|>", "<|im_end|>", "<think>"]
PUBLISHED = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM3-3B",
    "ibm-granite/granite-3.1-1b-a400m-instruct",
    "openai-community/gpt2",
    "FacebookAI/roberta-base",
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "google/flan-t5-small",
    "google-t5/t5-small",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
]

texts = st.lists(st.sampled_from(FRAGMENTS + MARKERS) | st.characters(codec="utf-8"), max_size=30).map("".join)

_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_HIDDEN = sorted(set(range(256)) - set(_VISIBLE))
BYTE_SYMBOLS = {byte: chr(byte) for byte in _VISIBLE} | {byte: chr(0x100 + i) for i, byte in enumerate(_HIDDEN)}
SYMBOL_BYTES = {symbol: byte for byte, symbol in BYTE_SYMBOLS.items()}


def samples(count, fragments=FRAGMENTS, seed=0):
    return _samples(count, tuple(fragments), seed)


@functools.cache
def _samples(count, fragments, seed):
    generator = random.Random(seed)
    return ["".join(generator.choices(fragments, k=generator.randrange(1, 30))) for _ in range(count)]


def spell(text):
    return "".join(BYTE_SYMBOLS[byte] for byte in text.encode())


def unspell(token):
    return bytes(SYMBOL_BYTES[symbol] for symbol in token)


def train(lines, **options):
    """A tokenizer.model, by default with the settings of Llama 2's."""
    settings = {
        "model_type": "bpe",
        "vocab_size": 1000,
        "byte_fallback": True,
        "character_coverage": 1.0,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
        "allow_whitespace_only_pieces": True,
    }
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, num_threads=1, minloglevel=2, **settings | options
    )
    return model.getvalue()


@functools.cache
def sentencepiece_model(**options):
    return train([line.replace("\0", "") for line in samples(400, seed=1)], **options)


def pieces_of(model):
    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    return processor.id_to_piece(list(range(processor.get_piece_size())))


def merges_of(pieces):
    known = set(pieces)
    return [[p[:i], p[i:]] for p in pieces for i in range(1, len(p)) if p[:i] in known and p[i:] in known]


@functools.cache
def byte_level_pieces():
    """Trained with no pre-tokenizer, so that merges cross wherever a cut is missed."""
    unsplit = dict.fromkeys(["split_by_unicode_script", "split_by_number", "byte_fallback", "add_dummy_prefix"], False)
    model = train(map(spell, samples(2000, seed=1)), vocab_size=3000, **unsplit)
    # No merges make the last one, so only a tokenizer that takes whole words finds it.
    return [*BYTE_SYMBOLS.values(), *(piece for piece in pieces_of(model)[3:] if len(piece) > 1), "whole"]


def added(content, token_id, special=True, **options):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": token_id, "content": content, "special": special, **flags, **options}


def split(pattern):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def byte_level(use_regex):
    return {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": use_regex}


def digits(individual):
    return {"type": "Digits", "individual_digits": individual}


def template(*items, **ids):
    single = [
        {"Sequence": {"id": "A", "type_id": 0}} if i == "$" else {"SpecialToken": {"id": i, "type_id": 0}}
        for i in items
    ]
    specials = {name: {"id": name, "ids": [token_id], "tokens": [name]} for name, token_id in ids.items()}
    pair = [*single, {"Sequence": {"id": "B", "type_id": 1}}]
    return {"type": "TemplateProcessing", "single": single, "pair": pair, "special_tokens": specials}


FAMILIES = {
    "gpt-2": [byte_level(True)],
    "smollm": [digits(True), byte_level(True)],
    "falcon": [
        {"type": "Punctuation", "behavior": "Contiguous"},
        byte_level(True),
        digits(False),
        split("[0-9][0-9][0-9]"),
    ],
    "llama-bpe": [split(rules.GPT4), byte_level(False)],
    "dbrx": [split(rules.GPT4) | {"behavior": "Removed", "invert": True}, byte_level(False)],
    "qwen2": [split(rules.QWEN2), byte_level(False)],
    "qwen35": [split(rules.QWEN35), byte_level(False)],
    "olmo": [byte_level(True)],
    "tekken": [split(rules.TEKKEN), byte_level(False)],
    "gpt-4o": [split(rules.GPT4O), byte_level(False)],
    "deepseek-v3": [*map(split, [r"\p{N}{1,3}", rules.DEEPSEEK3_ASIAN, rules.DEEPSEEK3]), byte_level(False)],
    "deepseek-coder": [
        *map(split, ["[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", rules.DEEPSEEK_ASIAN]),
        digits(True),
        byte_level(False),
    ],
    "deepseek-llm": [
        *map(split, ["[\r\n]", rules.DEEPSEEK_LETTERS, rules.DEEPSEEK_SIGNS, r"\s+$", rules.DEEPSEEK_ASIAN]),
        digits(True),
        byte_level(False),
    ],
}
NFC_FAMILIES = ("qwen2", "qwen35", "olmo")


def _spec(pieces, model_options, **stages):
    vocab = {piece: token_id for token_id, piece in enumerate(pieces)}
    markers = [added(name, len(vocab) + i, special=name != "<think>") for i, name in enumerate(MARKERS)]
    model = {"type": "BPE", "vocab": vocab, "merges": merges_of(pieces), **model_options}
    empty = dict.fromkeys(["truncation", "padding", "normalizer", "pre_tokenizer", "post_processor", "decoder"])
    return {"version": "1.0", **empty, "added_tokens": markers, "model": model, **stages}


def byte_level_spec(family="gpt-2", without=""):
    """A tokenizer.json with a family's rules, less every token that holds a character of `without`."""
    pieces = [piece for piece in byte_level_pieces() if set(piece).isdisjoint(without)]
    if family == "falcon":  # It cuts at digits after spelling the bytes, so its training never mixes those.
        pieces = [piece for piece in pieces if len({symbol.isnumeric() for symbol in piece}) == 1]
    if family == "deepseek-llm":  # Its training never joins numbers, and llama.cpp counts on that.
        numbers = [spell(character) for character in "".join(FRAGMENTS) if character.isnumeric()]
        pieces = [p for p in pieces if len(p) == 1 or p in numbers or not any(n[0] in p or n[-1] in p for n in numbers)]
    options = {"ignore_merges": family in ("llama-bpe", "tekken", "gpt-4o")}
    cuts = {"type": "Sequence", "pretokenizers": FAMILIES[family]}
    return _spec(pieces, options, pre_tokenizer=cuts, normalizer=rules.NFC if family in NFC_FAMILIES else None)


def sentencepiece_spec(scheme):
    """A tokenizer.json in the style of Llama 2's: "legacy" for its normalizer, or else a Metaspace scheme."""
    if scheme == "legacy":
        stages = {"normalizer": {"type": "Sequence", "normalizers": [rules.PREPEND_SPACE, rules.ESCAPE_SPACES]}}
    else:
        stages = {"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}}
    options = {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"}
    return _spec(pieces_of(sentencepiece_model()), options, **stages)


def size_of(spec):
    return max([len(spec["model"]["vocab"]), *(token["id"] + 1 for token in spec["added_tokens"])])


def reference(spec):
    """The `encode` of Hugging Face's tokenizers, which from version 1 must be compiled first."""
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(spec | {"padding": None, "truncation": None}))
    compiled = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    return lambda text: list(compiled.encode(text).ids)


def assert_agrees(model, encode, *, fragments=FRAGMENTS + MARKERS, count=1000):
    for text in samples(count, fragments):
        assert model.tokenize(text, parse_special=True) == encode(text), repr(text)


def write_files(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return folder


def write_gguf(path, keys, architecture="llama"):
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in keys.items():
        if isinstance(value, str):  # add_string leaves an empty one out.
            writer.add_key_value(key, value, gguf.GGUFValueType.STRING)
        elif isinstance(value, np.uint32):
            writer.add_uint32(key, int(value))
        elif isinstance(value, np.ndarray) and value.dtype == np.uint8:
            writer.add_array(key, value.tobytes())
        elif value is not None:
            plain = value.tolist() if isinstance(value, np.ndarray) else value
            writer.add_key_value(key, plain, gguf.GGUFValueType.get_type(plain))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def load(path, keys, architecture="llama"):
    return llama.Model(write_gguf(path, keys, architecture), vocab_only=True)


def convert(folder, spec):
    return read_vocabulary(write_files(folder, {"tokenizer.json": spec}), size_of(spec))


def load_spec(folder, spec):
    return load(folder / "vocab.gguf", convert(folder, spec))


def ggml_keys(**values):
    return {f"tokenizer.ggml.{name}": value for name, value in values.items()}


def convert_published(repository, out):
    """A repository's tokenizer files, and the GGUF file made from them."""
    folder = Path(snapshot_download(repository, allow_patterns=["*token*.json", "*config.json"], ignore_patterns="*/*"))
    n_vocab = json.loads((folder / "config.json").read_bytes())["vocab_size"]
    return folder, write_gguf(out / "vocab.gguf", read_vocabulary(folder, n_vocab))
