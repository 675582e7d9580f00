"""Finds the messages' own characters in a rendered prompt, whatever the template has done with them.

A character that could begin a marker is swapped for a stand-in before rendering, and swapped back afterwards. One
character replaces one, so a template that trims, slices or counts sees no difference.
"""

import itertools
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, Self

MAX_DEPTH = 64  # Of lists and mappings in a message.
MAX_OPENERS = 1 << 20  # In all the messages. Each takes some hundred bytes to keep track of.
MAX_SHOWN = 2 * MAX_OPENERS  # In a prompt, whose template may repeat them.

# Rare ideographs: like the "<" that they usually replace they are printable, and neither spaces nor cased.
_STAND_INS = range(0x20000, 0x2A6D7)
_ESCAPED_PAIR = re.compile(r"\\ud8[0-9a-f]{2}\\ud[0-9a-f]{3}")  # How JSON spells one in ASCII.


class Own(str):
    """Text that the engine itself adds to a message, and in which a marker's name is that marker."""


class Mixed(str):
    """A string that remembers which of its parts are `Own`."""

    parts: list[str]

    def __new__(cls, parts: list[str]) -> Self:
        mixed = super().__new__(cls, "".join(parts))
        mixed.parts = [piece for part in parts for piece in (part.parts if isinstance(part, Mixed) else [part])]
        return mixed


def map_strings(
    value: Any, change: Callable[[str], str], simplify: Callable[[Any], object] | None = None, depth: int = 0
) -> Any:
    """A copy of nested lists and mappings, with `change` applied to each string, keys included.

    `simplify` gives what is to stand for a value of a type that JSON lacks.
    """
    if depth > MAX_DEPTH:
        raise ValueError(f"a message or a tool is nested more than {MAX_DEPTH} deep")
    if isinstance(value, Mixed):
        return "".join(part if isinstance(part, Own) else change(part) for part in value.parts)
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Mapping):
        return {
            map_strings(key, change, simplify, depth + 1): map_strings(item, change, simplify, depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, (list, tuple)):
        items = [map_strings(item, change, simplify, depth + 1) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if value is None or isinstance(value, (int, float)):
        return value
    if simplify:
        return map_strings(simplify(value), change, simplify, depth + 1)
    raise TypeError(f"messages and tools may hold strings, numbers, lists and mappings, but not {type(value).__name__}")


def plain_copy(value: object) -> Any:
    """Of a string that is an enum's member, `str()` would give the name and not the text."""
    return map_strings(value, str.__str__)


def harmless_tags(literals: Iterable[str], markers: tuple[str, ...]) -> list[str]:
    """Those of a template's strings, such as "</think>", that begin like a marker somewhere but can never be one."""
    beginnings = {marker[:end] for marker in markers for end in range(1, len(marker))}
    longest = max(map(len, markers), default=0)
    openers = {marker[0] for marker in markers}

    def is_harmless_tag(text: str) -> bool:
        tails = (text[start : start + longest] for start, character in enumerate(text) if character in openers)
        return not openers.isdisjoint(text) and not any(
            tail in beginnings or tail.startswith(markers) for tail in tails
        )

    return list(filter(is_harmless_tag, literals))


class Mask:
    """Stand-ins for `openers`, chosen to be absent from `taken`. `tags` stay, for the template to find."""

    def __init__(self, openers: Collection[str], tags: Iterable[str], taken: Iterable[str]) -> None:
        self._stand_ins = dict(zip(openers, _unused_characters(taken), strict=False))
        self._tag_or_opener = any_of([*tags, *openers])

        self._originals = {stand_in: opener for opener, stand_in in self._stand_ins.items()}
        self._originals |= {_escaped(stand_in): _escaped(opener) for stand_in, opener in self._originals.items()}
        self._stand_in = any_of(self._originals)

    def hide(self, text: str) -> str:
        """Hide all that could begin a marker, however the template may cut and join the text."""
        return self._tag_or_opener.sub(lambda match: self._stand_ins.get(match[0], match[0]), text)

    def reveal(self, text: str) -> tuple[str, list[int]]:
        """The text with its characters back, and the byte offsets at which each of those begins and ends."""
        parts = self._stand_in.split(text, MAX_SHOWN + 1)
        if len(parts) // 2 > MAX_SHOWN:
            raise ValueError(f"the chat template repeats the messages' special characters more than {MAX_SHOWN} times")
        parts[1::2] = [self._originals[stand_in] for stand_in in parts[1::2]]
        return "".join(parts), list(itertools.accumulate(len(part.encode()) for part in parts[:-1]))


def any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """Matches the longest of the texts, as its one group."""
    return re.compile(f"({'|'.join(map(re.escape, sorted(texts, key=len, reverse=True)))})")


def _escaped(character: str) -> str:
    return json.dumps(character)[1:-1]


def _unused_characters(texts: Iterable[str]) -> Iterator[str]:
    text = "".join(texts)
    taken = set(text) | {json.loads(f'"{escape}"') for escape in _ESCAPED_PAIR.findall(text)}
    yield from (character for character in map(chr, _STAND_INS) if character not in taken)
    raise ValueError("the messages use every character that could stand in for a control token's name")
