"""What a template's filters, methods and operators may be asked to do.

Nothing can stop one of them once it has begun, so its cost is foreseen. One that is not named here gets only small
operands.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet
from typing import Any

from llama.chat.meter import ITEM_SIZE, MAX_SIZE, Paced, allow, allow_bits, current_meter, stop

MAX_OPERANDS = 1 << 12  # Of the others, whose cost is at most the square of this.

_STEPS_FOR_A_CHARACTER = 64  # Comparing is so much cheaper than making.
_LINE_BREAKS = "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"
_PERCENT_WIDTH = re.compile(r"[%)][-+ #]*([\d.*]+)")
_DIGITS = re.compile(r"\d+")

# Their time and their results are in proportion to their operands.
_PLAIN_FILTERS = {
    *("abs", "attr", "capitalize", "count", "d", "default", "dictsort", "e", "escape", "filesizeformat", "first"),
    *("float", "forceescape", "int", "items", "last", "length", "lower", "random", "reverse", "safe", "string"),
    *("tojson", "truncate", "upper"),
}
_PLAIN_METHODS = {
    *("capitalize", "casefold", "copy", "count", "endswith", "find", "get", "index", "isalnum", "isalpha", "isascii"),
    *("isdecimal", "isdigit", "islower", "isnumeric", "isspace", "istitle", "isupper", "items", "keys", "lower"),
    *("partition", "removeprefix", "removesuffix", "startswith", "swapcase", "title", "upper", "values"),
}
# Likewise for each item of their subject.
_ITEM_FILTERS = {"list", "map", "max", "min", "reject", "rejectattr", "select", "selectattr", "sort", "sum", "unique"}


def allow_widths(specification: str) -> None:
    for digits in _DIGITS.finditer(specification):
        allow(float(digits[0]))


def allow_percent(pattern: object, values: object) -> None:
    """Of `pattern % values`."""
    if isinstance(pattern, bytes):
        pattern = pattern.decode("latin-1")
    if not isinstance(pattern, str):
        return
    size: float = pattern.count("%") * (ITEM_SIZE + current_meter().size_of(values))
    allow(size)
    given_width = _widest(values if isinstance(values, tuple) else [values])
    for field in _PERCENT_WIDTH.finditer(pattern):
        allow(size := size + sum(map(float, _DIGITS.findall(field[1]))) + field[1].count("*") * given_width)


def allow_operator(operator: str, left: Any, right: Any) -> None:
    if isinstance(left, int) and isinstance(right, int):
        if operator == "*":
            allow_bits(left.bit_length() + right.bit_length())
        elif operator == "**":
            allow_bits((abs(left) - 1).bit_length() * right)
    elif operator == "*" and (isinstance(left, int) or isinstance(right, int)):
        count, repeated = (left, right) if isinstance(left, int) else (right, left)
        allow(count * current_meter().size_of(repeated))
    elif operator == "%":
        allow_percent(left, right)
    elif operator == "-" and (isinstance(left, AbstractSet) or isinstance(right, AbstractSet)):
        _allow_small("-", left, [right])


def allow_method(name: str, owner: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    if isinstance(owner, str) and name in _TEXT_METHODS:
        _TEXT_METHODS[name](owner, *args, **kwargs)
    elif name not in _PLAIN_METHODS:
        _allow_small(name, owner, [*args, *kwargs.values()])


def filter_subject(name: str, subject: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Allows a filter's call, and returns the subject to give it."""
    if name in _PLAIN_FILTERS:
        return subject
    if name in _ITEM_FILTERS or (name == "groupby" and len(args) < 2 and "default" not in kwargs):
        return Paced(subject)
    if name in _TEXT_FILTERS:
        _TEXT_FILTERS[name](str(subject), *args, **kwargs)
        return subject
    if name in {"batch", "slice"}:
        allow(ITEM_SIZE * _widest([*args, *kwargs.values()]))
        return Paced(subject)
    if name == "join":
        return _joinable(subject, *args, **kwargs)
    if name == "round" and not isinstance(subject, (int, float)):  # Jinja would multiply it by a power of ten.
        raise TypeError(f"cannot round a {type(subject).__name__}")
    if isinstance(subject, Iterator):
        subject = list(Paced(subject))
    _allow_small(name, subject, [*args, *kwargs.values()])
    return subject


def joinable(items: Any, separator: str) -> list[Any]:
    listed = list(Paced(items))
    allow(len(listed) * len(separator))
    return listed


def _joinable(items: Any, d: object = "", attribute: object = None) -> list[Any]:
    return joinable(items, str(d))


def _allow_small(name: str, subject: object, arguments: Sequence[Any]) -> None:
    operands = [subject, *arguments]
    size = sum(map(current_meter().size_of, operands)) + _widest(arguments)
    if size > MAX_OPERANDS or any(isinstance(operand, Iterator) for operand in operands):
        stop(f"it gives {name!r} more than {MAX_OPERANDS} characters")


def _widest(values: Sequence[object]) -> int:
    return max((abs(value) for value in values if isinstance(value, int)), default=0)


def _n_lines(text: str) -> int:
    return 1 + sum(map(text.count, _LINE_BREAKS))


# These have the parameters of what they foresee.


def _pad(_: str, width: object = 0, *__: object) -> None:
    allow(_widest([width]))


def _scan(text: str, chars: object = None, *_: object) -> None:
    """Stripping, and searching backwards, may compare each character of one text with each of the other."""
    allow(len(text) * len(chars if isinstance(chars, str) else "") / _STEPS_FOR_A_CHARACTER)


def _split(text: str, sep: str | None = None, maxsplit: int = -1) -> None:
    most = MAX_SIZE // ITEM_SIZE
    if len(text) > most and not 0 <= maxsplit < most:
        allow(ITEM_SIZE * len(str.split(text, sep, most)))


def _split_backwards(text: str, sep: str | None = None, maxsplit: int = -1) -> None:
    _scan(text, sep)
    _split(text, sep, maxsplit)


def _split_lines(text: str, keepends: bool = False) -> None:
    allow(ITEM_SIZE * _n_lines(text))


def _take_apart(text: str) -> None:
    allow(ITEM_SIZE * len(text))


def _replace(text: str, old: object, new: object, count: int | None = None) -> None:
    n_found = text.count(str(old))
    allow((n_found if count is None or count < 0 else min(count, n_found)) * len(str(new)))


def _indent(text: str, width: int | str = 4, first: bool = False, blank: bool = False) -> None:
    allow(_n_lines(text) * max(ITEM_SIZE, len(width) if isinstance(width, str) else width))


def _encode(text: str, encoding: str = "utf-8", errors: str = "strict") -> None:
    if encoding.lower() not in {"utf-8", "utf8"}:
        _allow_small("encode", text, [])


def _format(text: str, /, *args: object, **kwargs: object) -> None:
    allow_percent(text, kwargs or args)


_TEXT_METHODS: dict[str, Callable[..., None]] = {
    **dict.fromkeys(["center", "ljust", "rjust", "zfill"], _pad),
    **dict.fromkeys(["lstrip", "rfind", "rindex", "rpartition", "rstrip", "strip"], _scan),
    "encode": _encode,
    "replace": _replace,
    "rsplit": _split_backwards,
    "split": _split,
    "splitlines": _split_lines,
}
_TEXT_FILTERS: dict[str, Callable[..., None]] = {
    "center": _pad,
    "format": _format,
    "indent": _indent,
    "replace": _replace,
    "title": _take_apart,
    "trim": _scan,
    "urlencode": _take_apart,
    "wordcount": _take_apart,
}
