"""Recognises the rules in a tokenizer.json, and gives them the names that GGUF files use."""

import json
from typing import NoReturn

from llama.convert.vocabulary_parts import STORED_SPACE, Json, member, objects
from llama.errors import UnsupportedModelError

GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
GPT4 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN2 = GPT4.replace("{1,3}", "")
QWEN35 = QWEN2.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
GPT4O = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
DEEPSEEK3 = (
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
DEEPSEEK3_ASIAN = "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+"
DEEPSEEK_LETTERS = (
    r"\s?["
    "A-Za-z\u00b5\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af\u0370-\u0373\u0376"
    "\u0377\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1\u03a3-\u03f5\u03f7-\u0481\u048a-\u052f"
    "\u0531-\u0556\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd\u1c90-\u1cba\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77"
    "\u1d79-\u1d9a\u1e00-\u1f15\u1f18-\u1f1d\u1f20-\u1f45\u1f48-\u1f4d\u1f50-\u1f57\u1f59\u1f5b\u1f5d\u1f5f-\u1f7d"
    "\u1f80-\u1fb4\u1fb6-\u1fbc\u1fbe\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4"
    "\u1ff6-\u1ffc\u2102\u2107\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128\u212a-\u212d\u212f-\u2134\u2139"
    "\u213c-\u213f\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4\u2ceb-\u2cee\u2cf2\u2cf3\ua640-\ua66d"
    "\ua680-\ua69b\ua722-\ua76f\ua771-\ua787\ua78b-\ua78e\uab70-\uabbf\ufb00-\ufb06\ufb13-\ufb17\uff21-\uff3a"
    "\uff41-\uff5a\U00010400-\U0001044f\U000104b0-\U000104d3\U000104d8-\U000104fb\U00010c80-\U00010cb2"
    "\U00010cc0-\U00010cf2\U000118a0-\U000118df\U0001e900-\U0001e943"
    "]+"
)
DEEPSEEK_SIGNS = "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+"
DEEPSEEK_ASIAN = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
NEWLINE = r"[\r\n]"
NUMBER = r"\p{N}"
NUMBERS = r"\p{N}+"
PUNCTUATION = r"[\p{P}$+<=>^`|~]+"

# The patterns that cut the text, in order, and the model's `ignore_merges`.
PRETOKENIZERS: dict[tuple[tuple[str, ...], bool], str] = {
    ((GPT2,), False): "gpt-2",
    ((NUMBER, GPT2), False): "smollm",
    ((PUNCTUATION, GPT2, NUMBERS, "[0-9][0-9][0-9]"), False): "falcon",
    ((GPT4,), True): "llama-bpe",
    ((GPT4,), False): "dbrx",
    ((QWEN2,), False): "qwen2",
    ((QWEN35,), False): "qwen35",
    ((TEKKEN,), True): "tekken",
    ((GPT4O,), True): "gpt-4o",
    ((GPT4O,), False): "gpt-4o",
    ((r"\p{N}{1,3}", DEEPSEEK3_ASIAN, DEEPSEEK3), False): "deepseek-v3",
    ((NEWLINE, r"\s?\p{L}+", r"\s?\p{P}+", DEEPSEEK_ASIAN, NUMBER), False): "deepseek-coder",
    ((NEWLINE, DEEPSEEK_LETTERS, DEEPSEEK_SIGNS, r"\s+$", DEEPSEEK_ASIAN, NUMBER), False): "deepseek-llm",
}

NFC = {"type": "NFC"}
ESCAPE_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": STORED_SPACE}
PREPEND_SPACE = {"type": "Prepend", "prepend": STORED_SPACE}


def unsupported(what: str, rule: object) -> UnsupportedModelError:
    return UnsupportedModelError(f"tokenizer.json has an unsupported {what}: {json.dumps(rule, ensure_ascii=False)}")


def refuse(what: str, rule: object) -> NoReturn:
    raise unsupported(what, rule)


def steps(spec: Json, stage: str, children: str) -> list[Json]:
    """The steps of one stage, such as the normalizer, with every Sequence opened up."""
    found = []
    pending = [member(spec, stage, Json())]
    while pending:
        step = pending.pop()
        if step.get("type") == "Sequence":
            pending += reversed(objects(step, children))
        elif step:
            found.append(step)
    return found


def name_pretokenizer(normalizers: list[Json], cuts: list[Json], *, ignore_merges: bool) -> str:
    """The name of a byte-level tokenizer's rules."""
    patterns = tuple(pattern for cut in cuts if (pattern := _pattern(cut)))
    name = PRETOKENIZERS.get((patterns, ignore_merges))
    if name is None:
        refuse("pre-tokenizer", {"steps": cuts, "ignore_merges": ignore_merges})
    if normalizers not in ([], [NFC]):
        refuse("normalizer", normalizers)
    return "olmo" if name == "gpt-2" and normalizers else name


def _pattern(cut: Json) -> str | None:
    """The pattern whose matches a step sets apart, or None if the step does not cut."""
    match cut:
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return GPT2 if member(cut, "use_regex", True) else None
        case {"type": "Digits"}:
            return NUMBER if member(cut, "individual_digits", False) else NUMBERS
        case {"type": "Punctuation", "behavior": "Contiguous"}:
            return PUNCTUATION
        case {"type": "Split", "pattern": {"Regex": str(pattern)}, "behavior": "Isolated"}:
            return pattern.replace("\r", r"\r").replace("\n", r"\n")
        case {"type": "Split", "pattern": {"Regex": str(pattern)}, "behavior": "Removed", "invert": True} if (
            pattern in (GPT2, GPT4, GPT4O, QWEN2, QWEN35, TEKKEN)  # They match everything, so nothing is removed.
        ):
            return pattern
    refuse("pre-tokenizer", cut)


def unigram_step(normalizer: Json) -> str:
    """The name of a step in a Unigram tokenizer's normalizer."""
    match normalizer:
        case {"type": "Precompiled"}:
            return "character_map"
        case {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " " | "▁"}:
            return "merge_spaces"
        case {"type": "Strip", "strip_left": False, "strip_right": True}:
            return "strip_right"
        case {"type": "NFC"}:
            return "nfc"
    refuse("normalizer", normalizer)


def space_prefix(normalizers: list[Json], cuts: list[Json], *, tokens_span_words: bool) -> tuple[bool, str | None]:
    """Whether a SentencePiece-style tokenizer puts a space before text, and by which Metaspace scheme if any."""
    if normalizers not in ([], [ESCAPE_SPACES], [PREPEND_SPACE, ESCAPE_SPACES]):
        refuse("normalizer", normalizers)
    match cuts:
        # No space is left to split at, once they are escaped.
        case [] | [{"type": "Split", "pattern": {"String": " "}, "invert": False}] if normalizers:
            return PREPEND_SPACE in normalizers, None
        case [{"type": "Metaspace", "replacement": "▁"} as cut] if PREPEND_SPACE not in normalizers:
            scheme = member(cut, "prepend_scheme", "always") if member(cut, "add_prefix_space", True) else "never"
            if scheme in ("always", "first", "never") and not (member(cut, "split", True) and tokens_span_words):
                return (False, None) if scheme == "never" else (True, scheme)
    refuse("pre-tokenizer", cuts)
