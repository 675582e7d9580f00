"""Checks on arguments that are about to be narrowed to C's types."""

import math
import numbers
from collections.abc import Iterable, Mapping
from typing import SupportsIndex

INT32_MAX = 2**31 - 1
FLOAT32_MAX = 3.4e38
FLOAT32_TINY = 1.2e-38


def integer(name: str, value: object, low: int, high: int = INT32_MAX) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    number: int = value.__index__()
    if not low <= number <= high:
        wanted = (
            f"from {low} to {high}" if high < INT32_MAX else f"from {low} up" if number < low else f"at most {high}"
        )
        raise ValueError(f"{name} must be {wanted}, not {number}")
    return number


def real(name: str, value: float, low: float = -FLOAT32_MAX, high: float = FLOAT32_MAX) -> float:
    if isinstance(value, bool) or not isinstance(value, (float, numbers.Real)):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if low <= value <= high:
        return float(value)
    if high < FLOAT32_MAX:
        raise ValueError(f"{name} must be from {low:g} to {high:g}, not {value}")
    if not abs(value) < math.inf:
        raise ValueError(f"{name} must be a finite number, not {value}")
    if abs(value) > FLOAT32_MAX:
        raise ValueError(f"{name} is too large: {value}")
    raise ValueError(f"{name} must be at least {low:g}, not {value}")


def positive(name: str, value: float) -> float:
    if real(name, value) <= 0:
        raise ValueError(f"{name} must be above 0, not {value}")
    if value < FLOAT32_TINY:
        raise ValueError(f"{name} is too close to 0: {value}")
    return float(value)


def token_ids(name: str, ids: Iterable[SupportsIndex]) -> Iterable[SupportsIndex]:
    """Names the usual mistakes of shape. The ids themselves are checked as they are copied."""
    given: object = ids
    shape = getattr(given, "shape", None)
    if isinstance(given, numbers.Integral) or shape == ():
        raise TypeError(f"{name} must be a list of token ids: for one token, pass [{given}]")
    if shape is not None and len(shape) > 1:
        raise TypeError(f"{name} must have one dimension, and has the shape {tuple(shape)}")
    if isinstance(given, str):
        raise TypeError(f"{name} must be a list of token ids, not a str: model.tokenize() makes them")
    if not (isinstance(given, Iterable) or hasattr(given, "__getitem__")):
        raise TypeError(f"{name} must be a list of token ids, not {type(given).__name__}")
    if isinstance(given, (list, tuple)) and given and isinstance(given[0], (list, tuple, str, Mapping)):
        raise TypeError(f"{name} must be a flat list of token ids, and holds a {type(given[0]).__name__}")
    return ids


def flag(name: str, value: object) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)
