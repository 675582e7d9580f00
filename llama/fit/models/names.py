"""What a model's name tells. The Hub, its packagers and each leaderboard spell the same model differently."""

import re
from functools import lru_cache

# These say how a model is packaged or who made it, and nothing of which model it is.
_PACKAGING = frozenset({"gguf", "i1", "hf", "bf16", "fp16", "fp8", "meta", "nvidia"})
_TUNING = frozenset({"instruct", "it", "chat"})
_EDITION = re.compile(r"thinking|think|reasoning|preview|exp|turbo|qat|mtp|x?high|medium|low|max|\d{4}")
_SIZE = re.compile(r"(?:[ae]|\d+x)?\d+(?:\.\d+)?[bmt]")
_GENERATION = re.compile(r"([a-z]+)-?v?(\d{1,2}(?:\.\d{1,2})?)(?:-|$)")
_REMARK = re.compile(r"\((?!\d{4}\))[^()]*\)")  # But a date in brackets names a release.


@lru_cache(maxsize=1 << 14)
def _words(name: str) -> tuple[str, ...]:
    bare = _REMARK.sub(" ", name.lower()).rpartition("/")[2]
    if bare.endswith("gguf"):
        bare = re.sub(r"^[a-z][a-z-]*_(?=[a-z])", "", bare)  # Some packagers write maker_model.
    return tuple(word for word in re.findall(r"[a-z0-9]+(?:\.\d[a-z0-9]*)*", bare) if word not in _PACKAGING)


def key_of(name: str) -> str:
    """The same for every spelling of one model."""
    return "".join(word for word in _words(name) if word not in _TUNING)


def _without_edition(name: str) -> list[str]:
    words = [word for word in _words(name) if word not in _TUNING]
    while len(words) > 1 and _EDITION.fullmatch(words[-1]):
        words.pop()
    return words


def stem_of(name: str) -> str:
    """The same for a model's editions: those that think, its later dates, and its previews."""
    return "".join(_without_edition(name))


def series_of(name: str) -> str:
    """The same for all the sizes of one release."""
    return "".join(word for word in _without_edition(name) if not _SIZE.fullmatch(word))


def generation_of(repo: str) -> tuple[str, float] | None:
    """A maker's line of models and the version within it, such as ("qwen/qwen", 3.5)."""
    found = _GENERATION.match("-".join(_words(repo)))
    return (f"{repo.partition('/')[0].lower()}/{found[1]}", float(found[2])) if found else None


def is_tuned(name: str) -> bool:
    return not _TUNING.isdisjoint(_words(name))


def active_params_in(name: str) -> int | None:
    """The 3 billion of "30B-A3B"."""
    sizes = [word[1:-1] for word in _words(name) if re.fullmatch(r"a\d{1,3}(\.\d{1,3})?b", word)]
    return round(float(sizes[0]) * 1e9) or None if sizes else None


def params_in(name: str) -> float | None:
    """The 30 billion of "30B-A3B"."""
    sizes = (word for word in _words(name) if re.fullmatch(r"\d{1,4}(\.\d{1,3})?b", word))
    return next((float(size[:-1]) * 1e9 for size in sizes), None)
