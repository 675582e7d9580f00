"""Small vocabularies of the schemes other than byte-level BPE, with the rules of the families that use them."""

import base64
import functools
import random
import tempfile
import unicodedata
from pathlib import Path

import sentencepiece

from llama.convert import vocabulary_proto as proto
from llama.convert.vocabulary import RWKV_FILE, read_vocabulary
from text import vocabularies as v

# What normalizers act on: compatible forms, cases, invisible characters, marks to reorder and join, and Hangul.
UNNORMALIZED = [
    *"ｅ™①ﬁİẞΣÅ▁\u212b\u0958\uf900\ufffd\xad\u200b\x01\x0b\x7f\u2000",
    *"\u0323\u0302\u0308\u0340\u0344\u0600\ufe0f\u0e33ｶﾞ\u1100\u1161\u11a8가\u0b47\u0b3e\U0001d165",
]
FRAGMENTS = [*v.FRAGMENTS, *UNNORMALIZED]

METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
MERGE_SPACES = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
# The normalizers after the character map, and the pre-tokenizers.
UNIGRAM_STYLES = {
    "t5": ([], [{"type": "WhitespaceSplit"}, METASPACE]),
    "flan-t5": ([MERGE_SPACES], [METASPACE]),
    "stripped": (
        [{"type": "Strip", "strip_left": False, "strip_right": True}, MERGE_SPACES | {"content": "▁"}],
        [METASPACE],
    ),
    "spaced": ([], [METASPACE | {"prepend_scheme": "never"}]),
}


def spec_of(model, specials, **stages):
    names = [entry[0] if isinstance(entry, list) else entry for entry in model["vocab"]]
    empty = dict.fromkeys(["truncation", "padding", "normalizer", "pre_tokenizer", "post_processor", "decoder"])
    added = [v.added(name, names.index(name)) for name in specials]
    return {"version": "1.0", **empty, "added_tokens": added, "model": model, **stages}


@functools.cache
def unigram_model(mapped=True, **options):
    """Its character map is like T5's for the fragments alone, since the whole of that is slow to write."""
    marked = [base + marks for base in "aeA" for marks in ("\u0301", "\u0323", "\u0323\u0302")]
    rules = {text: unicodedata.normalize("NFKC", text) for text in [*FRAGMENTS, *marked, "ｶﾞ"]}
    rules |= dict.fromkeys("\t\r\n▁\u200b\u200d\u2028\ufffd", " ") | dict.fromkeys("\x01\x0b\x1c\x7f", "")
    lines = [(" ".join(f"{ord(c):X}" for c in text) for text in rule) for rule in rules.items() if rule[0] != rule[1]]
    usual = {"model_type": "unigram", "hard_vocab_limit": False, "allow_whitespace_only_pieces": False}
    usual |= {"remove_extra_whitespaces": True, "byte_fallback": False}
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "rules.tsv")
        table.write_text("".join("\t".join(line) + "\n" for line in lines))
        return v.sentencepiece_model(**usual | options | ({"normalization_rule_tsv": str(table)} if mapped else {}))


def unigram_spec(style="t5"):
    """With XLM-R's post-processor."""
    model = unigram_model()
    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    vocab = [[piece, processor.get_score(i)] for i, piece in enumerate(v.pieces_of(model))]
    table = proto._message(proto._message(model)[proto.NORMALIZER])[proto.CHARACTER_MAP]
    precompiled = {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(table).decode()}
    normalizers, cuts = UNIGRAM_STYLES[style]
    return spec_of(
        {"type": "Unigram", "vocab": vocab, "unk_id": 0, "byte_fallback": False},
        ["<unk>", "<s>", "</s>"],
        normalizer={"type": "Sequence", "normalizers": [precompiled, *normalizers]},
        pre_tokenizer={"type": "Sequence", "pretokenizers": cuts},
        post_processor={"type": "RobertaProcessing", "cls": ["<s>", 1], "sep": ["</s>", 2]}
        | {"trim_offsets": True, "add_prefix_space": False},
    )


def wordpiece_spec(longest=100, **options):
    """Its tokens have capitals only if the normalizer leaves them, and a few characters have none."""
    normalizer = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": True} | options
    learned = [piece.strip("▁") for piece in v.pieces_of(v.sentencepiece_model())[259:]]
    pieces = [*learned, *UNNORMALIZED, *"ßσåeiA\u8c48\u0307\u1112\u11ab"]
    pieces = sorted({piece.lower() if normalizer["lowercase"] else piece for piece in pieces if "▁" not in piece[1:]})
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokens = [*specials, *(p for p in pieces if p not in ("", "あ")), *(f"##{p}" for p in pieces if p not in ("", "א"))]
    vocab = {token: token_id for token_id, token in enumerate(tokens)}
    model = {"type": "WordPiece", "vocab": vocab, "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    return spec_of(
        model | {"max_input_chars_per_word": longest},
        specials,
        normalizer={"type": "BertNormalizer", **normalizer},
        pre_tokenizer={"type": "BertPreTokenizer"},
        post_processor={"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
    )


def gemma_spec(shuffled=False):
    """Some tokens span words. With its merges shuffled, no scores of tokens could stand for their order."""
    pieces = v.pieces_of(v.sentencepiece_model(split_by_whitespace=False))
    merges = v.merges_of(pieces[259:])
    if shuffled:
        random.Random(0).shuffle(merges)
    vocab = {piece: token_id for token_id, piece in enumerate(pieces)}
    options = {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"}
    return spec_of(
        {"type": "BPE", "vocab": vocab, "merges": merges, **options},
        ["<unk>", "<s>", "</s>"],
        normalizer=v.rules.ESCAPE_SPACES,
        pre_tokenizer={"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": False},
        post_processor=v.template("<s>", "$", **{"<s>": 1}),
    )


def gemma_keys(folder, generation):
    v.write_files(folder, {"config.json": {"model_type": f"gemma{generation}_text"}})
    return v.convert(folder, gemma_spec(shuffled=generation == 4))


@functools.cache
def rwkv_tokens():
    """Their ids start at one."""
    return sorted({*map(v.unspell, v.byte_level_pieces()), b"\n\n", b"\\n", b"'\""})


def rwkv_keys(folder):
    def literal(token):
        text = token.decode(errors="replace")
        return repr(text if text.encode() == token else token)

    lines = [f"{i} {literal(token)} {len(token)}\r\n" for i, token in enumerate(rwkv_tokens(), 1)]
    return read_vocabulary(v.write_files(folder, {RWKV_FILE: "".join(lines).encode()}), len(lines) + 3)


def keys_of(scheme, folder):
    match scheme:
        case "wordpiece":
            return v.convert(folder, wordpiece_spec())
        case "unigram":
            return v.convert(folder, unigram_spec())
        case "sentencepiece":
            return v.convert(folder, v.sentencepiece_spec("legacy"))
        case "gemma3" | "gemma4":
            return gemma_keys(folder, int(scheme[-1]))
        case "rwkv":
            return rwkv_keys(folder)
    return v.convert(folder, v.byte_level_spec(scheme))


def as_published(keys):
    """Less what only our converter writes, and what older ones left out."""
    dropped = ("tokenizer.llama_engine.", "tokenizer.ggml.normalizer.")
    dropped += ("tokenizer.ggml.add_sep_token",) if keys["tokenizer.ggml.model"] == "t5" else ()
    return {key: value for key, value in keys.items() if not key.startswith(dropped)}
