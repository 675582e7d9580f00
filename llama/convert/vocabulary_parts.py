"""What the readers of tokenizer files share: the tokens being gathered, and checked access to JSON."""

import enum
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from llama.convert.files import quote, read_json_object
from llama.errors import ModelFormatError

T = TypeVar("T")
Json = dict[str, Any]

STORED_SPACE = "▁"
FIRST_TEXT, SECOND_TEXT = -1, -2  # in the place of a token, in a template
SURROGATE = re.compile(r"[\ud800-\udfff]")  # JSON can spell one, but UTF-8 cannot


class Kind(enum.IntEnum):
    """A token's type. SentencePiece and GGUF number them alike."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


@dataclass(slots=True)
class Token:
    text: str
    kind: Kind = Kind.NORMAL
    score: float = 0.0
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool = False  # its name is looked for after normalizing


class Slot(NamedTuple):
    """One place in the input that a post-processor makes."""

    token: int
    type: int = 0


@dataclass
class Vocabulary:
    tokens: dict[int, Token]
    model: str  # as in tokenizer.ggml.model
    pre: str = "default"
    merges: list[str] | None = None
    normalizer: list[str] = field(default_factory=list)  # the steps of native/text/normalizer.cpp
    options: dict[str, object] = field(default_factory=dict)  # keys of this model alone, less "tokenizer."
    add_space_prefix: bool = False
    prepend_scheme: str | None = None
    add_bos: bool = False
    add_eos: bool = False
    add_sep: bool = False
    pair: list[Slot] = field(default_factory=list)
    roles: dict[str, int] = field(default_factory=dict)  # "bos", "eos", ...
    fixed_roles: frozenset[str] = frozenset()  # those that the tokenizer itself fills, whatever the settings say
    stops: list[int] = field(default_factory=list)  # ids other than EOS that end generation
    templates: dict[str, str] = field(default_factory=dict)  # for chats, where the checkpoint states none


def read_json(path: Path) -> Json:
    """The object in a file, or an empty one if there is no such file."""
    return read_json_object(path) if path.exists() else {}


def expect(value: object, kind: type[T], what: str) -> T:
    if type(value) is not kind:
        raise ModelFormatError(f"{what} should be of type {kind.__name__}, not {quote(value)}")
    if kind is str and SURROGATE.search(str(value)):
        raise ModelFormatError(f"{what} is not valid Unicode: {quote(value)}")
    return value


def member(parent: Json, key: str, default: T) -> T:
    """A member of the default's type. A null counts as absent."""
    value = parent.get(key)
    return default if value is None else expect(value, type(default), f"the tokenizer's {key!r}")


def objects(parent: Json, key: str) -> list[Json]:
    return [expect(item, dict, f"an entry of the tokenizer's {key!r}") for item in member(parent, key, list[object]())]
