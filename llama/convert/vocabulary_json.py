"""Reads tokenizer.json, the file of Hugging Face's `tokenizers`."""

import re
from pathlib import Path

from llama.convert import vocabulary_rules as rules
from llama.convert.files import quote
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


def read_tokenizer_json(path: Path) -> Vocabulary:
    spec = read_json(path)
    model = expect(spec.get("model"), dict, f"the model in {path}")
    # The oldest files leave the type out.
    model_type = member(model, "type", "BPE" if "merges" in model else "not BPE")
    if model_type != "BPE":
        rules.refuse("model", model_type)
    for option in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
        if model.get(option):
            rules.refuse("model option", {option: model[option]})

    normalizers = rules.steps(spec, "normalizer", "normalizers")
    cuts = rules.steps(spec, "pre_tokenizer", "pretokenizers")
    is_byte_level = any(cut.get("type") == "ByteLevel" for cut in cuts)
    vocabulary = (_byte_level if is_byte_level else _sentencepiece_style)(model, normalizers, cuts)

    for entry in objects(spec, "added_tokens"):
        add_token(vocabulary, expect(entry.get("id"), int, "an added token's id"), entry)
    framing = rules.framing_tokens(spec)
    for role, token_id in framing.items():
        vocabulary.roles[role] = expect(token_id, int, "a post-processor's token id")
    vocabulary.fixed_roles = frozenset(framing)
    vocabulary.add_bos = "bos" in framing
    vocabulary.add_eos = "eos" in framing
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
    if token.kind in (Kind.UNKNOWN, Kind.CONTROL):
        return
    if member(entry, "special", False):
        token.kind = Kind.CONTROL
    elif not (is_learned and vocabulary.model == "llama" and STORED_SPACE in text):  # That one stands for spaces.
        token.kind = Kind.USER_DEFINED


def _byte_level(model: Json, normalizers: list[Json], cuts: list[Json]) -> Vocabulary:
    pre = rules.name_pretokenizer(normalizers, cuts, ignore_merges=member(model, "ignore_merges", False))
    tokens = _tokens(model)
    if model.get("unk_token") is not None and sum(len(token.text) == 1 for token in tokens.values()) < 256:
        rules.refuse("stand-in for missing bytes", {"unk_token": model["unk_token"]})
    return Vocabulary(tokens, "gpt2", pre, merges=[f"{left} {right}" for left, right in _merges(model)])


def _sentencepiece_style(model: Json, normalizers: list[Json], cuts: list[Json]) -> Vocabulary:
    tokens = _tokens(model)
    tokens_span_words = any(STORED_SPACE in token.text[1:] for token in tokens.values())
    add_space_prefix, scheme = rules.space_prefix(normalizers, cuts, tokens_span_words=tokens_span_words)
    if not member(model, "byte_fallback", False) or member(model, "ignore_merges", False):
        rules.refuse("model option", {option: model.get(option) for option in ("byte_fallback", "ignore_merges")})
    vocabulary = Vocabulary(tokens, "llama", add_space_prefix=add_space_prefix, prepend_scheme=scheme)

    # GGUF ranks tokens where this file ranks pairs, so a token takes the rank of the first pair that makes it.
    merges = _merges(model)
    ranks = {left + right: rank for rank, (left, right) in reversed(list(enumerate(merges)))}
    for token_id, token in tokens.items():
        token.score = -ranks.get(token.text, len(merges))
        if BYTE_NAME.fullmatch(token.text):
            token.kind = Kind.BYTE
        elif token.text == model.get("unk_token"):
            token.kind = Kind.UNKNOWN
            vocabulary.roles["unk"] = token_id
    return vocabulary


def _tokens(model: Json) -> dict[int, Token]:
    tokens: dict[int, Token] = {}
    for text, token_id in member(model, "vocab", Json()).items():
        if expect(token_id, int, "a token's id") in tokens:
            raise ModelFormatError(f"tokenizer.json gives id {token_id} to {tokens[token_id].text!r} and to {text!r}")
        tokens[token_id] = Token(expect(text, str, "a token"))
    return tokens


def _merges(model: Json) -> list[tuple[str, str]]:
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
