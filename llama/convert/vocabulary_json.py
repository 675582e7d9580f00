"""Reads tokenizer.json, the file of Hugging Face's `tokenizers`."""

import base64
import re
from pathlib import Path

import numpy as np

from llama.convert import vocabulary_rules as rules
from llama.convert.files import quote
from llama.convert.vocabulary_framing import read_framing
from llama.convert.vocabulary_parts import (
    STORED_SPACE,
    Json,
    Kind,
    Token,
    Vocabulary,
    expect,
    member,
    objects,
    read_json,
)
from llama.errors import ModelFormatError

BYTE_NAME = re.compile(r"<0x[0-9A-F]{2}>")
MAX_SCORE = float(np.finfo(np.float32).max)


def read_tokenizer_json(path: Path, *, keep_merges: bool) -> Vocabulary:
    """With `keep_merges`, BPE in SentencePiece's style is stated as Gemma 4's files state it, and not by scores."""
    spec = read_json(path)
    model = expect(spec.get("model"), dict, f"the model in {path}")
    normalizers = rules.steps(spec, "normalizer", "normalizers")
    cuts = rules.steps(spec, "pre_tokenizer", "pretokenizers")
    # The oldest files leave the type out.
    implied = "BPE" if "merges" in model else "Unigram" if isinstance(model.get("vocab"), list) else "WordPiece"
    match member(model, "type", implied):
        case "BPE" if any(cut.get("type") == "ByteLevel" for cut in cuts):
            vocabulary = _byte_level(model, normalizers, cuts)
        case "BPE":
            vocabulary = _sentencepiece_style(model, normalizers, cuts, keep_merges=keep_merges)
        case "Unigram":
            vocabulary = _unigram(model, normalizers, cuts)
        case "WordPiece":
            vocabulary = _wordpiece(model, normalizers, cuts)
        case unknown:
            rules.refuse("model", unknown)

    for entry in objects(spec, "added_tokens"):
        add_token(vocabulary, expect(entry.get("id"), int, "an added token's id"), entry)
    read_framing(spec, vocabulary)
    return vocabulary


def add_token(vocabulary: Vocabulary, token_id: int, entry: Json) -> None:
    """Enter a token that is matched by its name, given as `tokenizers` describes an AddedToken."""
    text = expect(entry.get("content"), str, "an added token's content")
    if member(entry, "single_word", False):
        rules.refuse("added token", entry)
    token = vocabulary.tokens.get(token_id)
    is_learned = token is not None and token.text == text
    if token is not None and not is_learned and token.kind == Kind.NORMAL and vocabulary.merges is not None:
        raise ModelFormatError(f"the added token {text!r} has id {token_id}, which belongs to {token.text!r}")
    if token is None or not is_learned:
        token = vocabulary.tokens[token_id] = Token(text)
    token.lstrip = member(entry, "lstrip", False)
    token.rstrip = member(entry, "rstrip", False)
    token.normalized = member(entry, "normalized", False)
    if token.kind in (Kind.UNKNOWN, Kind.CONTROL):
        return
    if member(entry, "special", False):
        token.kind = Kind.CONTROL
    elif not (is_learned and vocabulary.model != "gpt2" and STORED_SPACE in text):  # That one stands for spaces.
        token.kind = Kind.USER_DEFINED


def _byte_level(model: Json, normalizers: list[Json], cuts: list[Json]) -> Vocabulary:
    whole_words = member(model, "ignore_merges", False)
    pre = rules.name_pretokenizer(normalizers, cuts, ignore_merges=whole_words)
    tokens = _tokens(model)
    if model.get("unk_token") is not None and sum(len(token.text) == 1 for token in tokens.values()) < 256:
        rules.refuse("stand-in for missing bytes", {"unk_token": model["unk_token"]})
    return Vocabulary(
        tokens,
        "gpt2",
        pre,
        merges=[f"{left} {right}" for left, right in _merges(model)],
        normalizer=["nfc"] if normalizers else [],
        options={"llama_engine.whole_words": whole_words},
    )


def _sentencepiece_style(model: Json, normalizers: list[Json], cuts: list[Json], *, keep_merges: bool) -> Vocabulary:
    vocabulary = _spaced(_tokens(model), "llama", normalizers, cuts)
    if not member(model, "byte_fallback", False) or member(model, "ignore_merges", False):
        rules.refuse("model option", {option: model.get(option) for option in ("byte_fallback", "ignore_merges")})

    # Scores rank tokens where this file ranks pairs, so a token takes the rank of the first pair that makes it.
    merges = _merges(model)
    ranks = {left + right: rank for rank, (left, right) in reversed(list(enumerate(merges)))}
    for token_id, token in vocabulary.tokens.items():
        token.score = -ranks.get(token.text, len(merges))
        if BYTE_NAME.fullmatch(token.text):
            token.kind = Kind.BYTE
        elif token.text == model.get("unk_token"):
            _set_unknown(vocabulary, token_id)
    if keep_merges:
        vocabulary.model = vocabulary.pre = "gemma4"
        # Spaces are escaped before merging, so a pair with a plain one never meets.
        vocabulary.merges = [f"{left} {right}" for left, right in merges if " " not in left + right]
    return vocabulary


def _unigram(model: Json, normalizers: list[Json], cuts: list[Json]) -> Vocabulary:
    tokens = dict(enumerate(map(_scored_token, member(model, "vocab", list[object]()))))
    if member(model, "byte_fallback", False):
        for token in tokens.values():
            token.kind = Kind.BYTE if BYTE_NAME.fullmatch(token.text) else token.kind

    splits_words = len(cuts) == 2 and cuts[0].get("type") == "WhitespaceSplit"
    vocabulary = _spaced(tokens, "t5", [], [cuts[1] | {"split": True}] if splits_words else cuts)
    if splits_words and vocabulary.prepend_scheme != "always":
        rules.refuse("pre-tokenizer", cuts)
    if (unknown := member(model, "unk_id", -1)) in tokens:
        _set_unknown(vocabulary, unknown)

    steps = [rules.unigram_step(normalizer) for normalizer in normalizers]
    if len(set(steps)) < len(steps):
        rules.refuse("normalizer", steps)
    vocabulary.normalizer = [*steps, "split_words"] if splits_words else steps
    vocabulary.options["ggml.remove_extra_whitespaces"] = splits_words or "merge_spaces" in steps
    if "character_map" in steps:
        if table := _character_map(normalizers[steps.index("character_map")]):
            vocabulary.options["ggml.precompiled_charsmap"] = np.frombuffer(table, np.uint8)
        else:
            vocabulary.normalizer.remove("character_map")
    return vocabulary


def _wordpiece(model: Json, normalizers: list[Json], cuts: list[Json]) -> Vocabulary:
    if [cut.get("type") for cut in cuts] != ["BertPreTokenizer"]:
        rules.refuse("pre-tokenizer for WordPiece", cuts)
    if (prefix := member(model, "continuing_subword_prefix", "##")) != "##":
        rules.refuse("model option", {"continuing_subword_prefix": prefix})
    vocabulary = Vocabulary(_tokens(model), "bert")
    match normalizers:
        case []:
            lowercase = strip_accents = False
        case [{"type": "BertNormalizer"} as bert] if member(bert, "clean_text", True):
            lowercase = member(bert, "lowercase", True)
            strip_accents = member(bert, "strip_accents", lowercase)
            vocabulary.normalizer = ["bert"]
            vocabulary.options["llama_engine.split_chinese"] = member(bert, "handle_chinese_chars", True)
        case _:
            rules.refuse("normalizer", normalizers)
    longest = member(model, "max_input_chars_per_word", 100)
    vocabulary.options |= {
        "ggml.normalizer.lowercase": lowercase,
        "ggml.normalizer.strip_accents": strip_accents,
        "llama_engine.max_word_length": np.uint32(min(max(longest, 0), 2**32 - 1)),
    }
    unknown = member(model, "unk_token", "[UNK]")
    if unknown not in member(model, "vocab", Json()):
        raise ModelFormatError(f"tokenizer.json lacks its unknown token, {quote(unknown)}")
    _set_unknown(vocabulary, model["vocab"][unknown])
    return vocabulary


def _spaced(tokens: dict[int, Token], name: str, normalizers: list[Json], cuts: list[Json]) -> Vocabulary:
    """A vocabulary whose tokens have a sign for each space."""
    tokens_span_words = any(STORED_SPACE in token.text[1:] for token in tokens.values())
    add_space_prefix, scheme = rules.space_prefix(normalizers, cuts, tokens_span_words=tokens_span_words)
    return Vocabulary(tokens, name, add_space_prefix=add_space_prefix, prepend_scheme=scheme)


def _set_unknown(vocabulary: Vocabulary, token_id: int) -> None:
    vocabulary.tokens[token_id].kind = Kind.UNKNOWN
    vocabulary.roles["unk"] = token_id
    vocabulary.fixed_roles |= {"unk"}


def _character_map(normalizer: Json) -> bytes:
    try:
        return base64.b64decode(member(normalizer, "precompiled_charsmap", ""), validate=True)
    except ValueError as error:
        raise ModelFormatError(f"the precompiled_charsmap in tokenizer.json is not Base64: {error}") from error


def _scored_token(entry: object) -> Token:
    match entry:
        case [text, int(score) | float(score)] if abs(score) <= MAX_SCORE:
            return Token(expect(text, str, "a token"), score=score)
    raise ModelFormatError(f"{quote(entry)} in tokenizer.json is not a token and its score")


def _tokens(model: Json) -> dict[int, Token]:
    tokens: dict[int, Token] = {}
    for text, token_id in member(model, "vocab", Json()).items():
        if expect(token_id, int, "a token's id") in tokens:
            raise ModelFormatError(f"tokenizer.json gives id {token_id} to {tokens[token_id].text!r} and to {text!r}")
        tokens[token_id] = Token(expect(text, str, "a token"))
    return tokens


def _merges(model: Json) -> list[tuple[str, str]]:
    for option in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
        if model.get(option):
            rules.refuse("model option", {option: model[option]})
    known = member(model, "vocab", Json())
    merges = []
    for merge in member(model, "merges", list[object]()):
        match merge.split(" ") if isinstance(merge, str) else merge:
            case [str(left), str(right)] if left in known and right in known and left + right in known:
                merges.append((left, right))
            case _:
                raise ModelFormatError(
                    f"the merge {quote(merge)} in tokenizer.json does not join two of its tokens into a third"
                )
    return merges
