"""The published specifications of GPUs, by whatever people call them. make_cards.py makes the table."""

import csv
import difflib
import functools
import re
from dataclasses import dataclass, replace
from pathlib import Path

GIB = 2**30
MAX_NAME = 200

# Makers and drivers add these words, and people leave them out.
_MAKERS = {"nvidia", "amd", "ati", "intel", "apple", "geforce", "radeon", "instinct"}
_NOISE = _MAKERS | {"graphics", "gpu", "generation", "r", "tm", "with", "design"}
_SYNONYMS = {"laptop": "mobile", "notebook": "mobile", "sxm2": "sxm", "sxm4": "sxm", "sxm5": "sxm"}
_FORM = re.compile(r"pcie|sxm|\d+gb")
_SIZE = re.compile(r"\b([1-9]\d{0,3}) ?gi?b?\b", re.IGNORECASE)


@dataclass(frozen=True, slots=True, kw_only=True)
class Card:
    name: str
    vendor: str
    released: str
    memory_bytes: int | None
    memory_type: str
    shares_memory: bool
    """With the CPU. `memory_bytes` is then the whole machine's, as it is most often sold."""
    bandwidth: float
    """Bytes a second."""
    flops_32: float | None
    flops_16: float | None
    bus: str
    compute_capability: float | None
    source: str
    """Where these figures were read."""


@functools.cache
def cards() -> tuple[Card, ...]:
    with Path(__file__).with_name("cards.csv").open(encoding="utf-8", newline="") as file:
        return tuple(map(_card_of, csv.DictReader(file)))


def _card_of(row: dict[str, str]) -> Card:
    def figure(column: str, unit: float) -> float | None:
        return float(row[column]) * unit if row[column] else None

    return Card(
        name=f"{row['vendor']} {row['name']}",
        vendor=row["vendor"],
        released=row["released"],
        memory_bytes=int(figure("memory_gib", GIB) or 0) or None,
        memory_type=row["memory_type"],
        shares_memory=bool(row["shared"]),
        bandwidth=float(row["gb_s"]) * 1e9,
        flops_32=figure("tflops_32", 1e12),
        flops_16=figure("tflops_16", 1e12),
        bus=row["bus"],
        compute_capability=figure("cuda", 1),
        source=row["source"],
    )


def match_card(name: str, memory_bytes: int = 0) -> Card | None:
    """The card whose name has all these words and the fewest others.

    Of several, it is the nearest in memory if that is given, and then the first that was released.
    """
    wanted = set(_words(name[:MAX_NAME]))
    has_number = any(re.search(r"\d", word) and not _FORM.fullmatch(word) for word in wanted)
    ranked = []
    for card, words, traits in _indexed():
        if not wanted <= traits:
            continue
        n_others = sum(not _FORM.fullmatch(word) for word in set(words) - wanted)
        if has_number or n_others == 0:
            memory = card.memory_bytes or 0
            gap = round(abs(memory - memory_bytes) / GIB) if memory_bytes else 0
            ranked.append(((n_others, gap, wanted != set(words), card.released, -memory, -card.bandwidth), card))
    return min(ranked, key=lambda pair: pair[0])[1] if ranked else None


def find_card(name: str) -> Card:
    """As `match_card`, but a name that fits none is an error, with the nearest that do.

    A GPU that shares the host's memory may be named with any size, as in "M4 Max 64GB".
    """
    if card := match_card(name):
        return card
    if (size := _SIZE.search(name)) and (card := match_card(name.replace(size[0], " "))):
        if card.shares_memory:
            return replace(card, memory_bytes=int(size[1]) * GIB)
        raise ValueError(f"no GPU is known as {name[:MAX_NAME]!r}: give {card.name!r} with --vram {size[1]}")
    names = {" ".join(words): card.name for card, words, _ in _indexed()}
    near = difflib.get_close_matches(" ".join(_words(name[:MAX_NAME])), names, 4, 0.5)
    advice = f"the nearest are {', '.join(names[each] for each in near)}. " if near else ""
    raise ValueError(f"no GPU is known as {name[:MAX_NAME]!r}: {advice}For another, give --vram and --bandwidth alone")


def typical_card(memory_bytes: int) -> Card:
    """Of the GeForce cards since 2020 that are nearest to this size, the one of middling bandwidth."""
    recent = [card for card in cards() if "GeForce RTX" in card.name and card.released >= "2020"]
    size = min((card.memory_bytes or 0 for card in recent), key=lambda size: abs(size - memory_bytes))
    alike = sorted((card for card in recent if card.memory_bytes == size), key=lambda card: card.bandwidth)
    return alike[len(alike) // 2]


@functools.cache
def _indexed() -> list[tuple[Card, list[str], set[str]]]:
    """With the words of each one's name, and all that may be said of it."""
    return [
        (card, words, {*words, f"{round((card.memory_bytes or 0) / GIB)}gb", card.memory_type.lower()})
        for card in cards()
        for words in [_words(card.name)]
    ]


def _words(name: str) -> list[str]:
    text = re.sub(r"\b(rtx|gtx|rx)(?=a?\d)|(?<=\d)(?=(?:ti|super|xtx?|gre|pro|max|ultra)\b)", r"\1 ", name.lower())
    text = re.sub(r"(?<=\d) ?gi?b?\b", "gb", text)
    return [_SYNONYMS.get(word, word) for word in re.findall(r"[a-z0-9]+", text) if word not in _NOISE]
