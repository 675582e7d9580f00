"""The time and the memory that one rendering of a chat template has taken, and their limits."""

import sys
import time
from collections.abc import Iterable, Iterator, Mapping, MappingView
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain
from typing import Any, NamedTuple, NoReturn, TypeVar

T = TypeVar("T")

MAX_SECONDS = 5.0  # Of the thread's processor time.
MAX_SIZE = 1 << 24  # Of a value, in characters: about what it takes to print it, with all that is nested inside.
ITEM_SIZE = 16  # What an item of a list or a mapping adds to that.
MAX_NESTING = 128  # Python hashes a tuple by recursion, with no limit.
MAX_BITS = 1 << 14  # In a number.
MAX_HELD = 1 << 28  # Bytes, in all the values that are alive at once.
MAX_WRITTEN = 1 << 26  # Characters, with those that macros and blocks hand on.

_SHORT = 64  # A string of up to so many characters counts only as an item of what holds it.
_ITEM_BYTES = 96  # An allowance for such a string or a number.
_RECORD_BYTES = 256  # For the meter's own record of a value.
_SLACK = 1 << 22  # Bytes that may be made between two looks for unused values, at least.


class StoppedError(ValueError):
    """A template has passed a limit."""


def stop(reason: str) -> NoReturn:
    raise StoppedError(f"the chat template was stopped: {reason}")


def allow(size: float) -> None:
    if size > MAX_SIZE:
        stop(f"it makes a value of more than {MAX_SIZE} characters or {MAX_SIZE // ITEM_SIZE} items")


def allow_bits(n_bits: int) -> None:
    if n_bits > MAX_BITS:
        stop(f"it makes a number of more than {MAX_BITS} bits")


class _Record(NamedTuple):
    value: object  # Held, so that its id stays its own.
    size: int
    nesting: int
    n_bytes: int


class Meter:
    """Templates cannot change a list or a mapping, so each is measured once."""

    def __init__(self) -> None:
        self._deadline = time.thread_time() + MAX_SECONDS
        self._soonest_end = time.monotonic() + MAX_SECONDS
        self._n_written = 0
        self._records: dict[int, _Record] = {}
        self._n_bytes = 0
        self._next_look = _SLACK

    def check_time(self) -> None:
        """The thread's clock costs a system call, and cannot run ahead of the wall's, which does not."""
        if (now := time.monotonic()) > self._soonest_end:
            if (left := self._deadline - time.thread_time()) < 0:
                stop(f"it runs for more than {MAX_SECONDS:g} seconds")
            self._soonest_end = now + left

    def count_written(self, n_characters: int) -> None:
        self._n_written += n_characters
        if self._n_written > MAX_WRITTEN:
            stop(f"it writes more than {MAX_WRITTEN} characters")
        self.check_time()

    def made(self, value: T) -> T:
        """Takes note of a value, which must be within the limits."""
        self.size_of(value)
        self.check_time()
        return value

    def made_of(self, joined: T, *parts: Any) -> T:
        """Likewise for lists that were joined, without going through their items again."""
        sizes, nestings = zip(*map(self._measure, parts), strict=True)
        if id(joined) not in self._records:
            self._record(joined, sum(sizes), max(nestings), _ITEM_BYTES * sum(map(len, parts)))
        return self.made(joined)

    def size_of(self, value: object) -> int:
        return self._measure(value)[0]

    def _measure(self, value: object) -> tuple[int, int]:
        """Its size and its nesting. A list that holds one value twice has its size twice."""
        if isinstance(value, str) and len(value) <= _SHORT:
            return len(value), 0
        if record := self._records.get(id(value)):
            return record.size, record.nesting
        if value is None or isinstance(value, (int, float)):
            allow_bits(n_bits := value.bit_length() if isinstance(value, int) else 0)
            return (n_bits // 3, 0) if n_bits <= _SHORT else self._record(value, n_bits // 3)
        if isinstance(value, (str, bytes)):
            return self._record(value, len(value))
        if isinstance(value, (dict, list, tuple, MappingView, Mapping)):
            return self._measure_items(value)
        return self._record(value, len(repr(value)) + (ITEM_SIZE * len(value) if isinstance(value, range) else 0))

    def _measure_items(self, holder: Any) -> tuple[int, int]:
        size, nesting = ITEM_SIZE * len(holder), 0
        for item in chain(holder, holder.values()) if isinstance(holder, Mapping) else holder:
            own_size, own_nesting = self._measure(item)
            size, nesting = size + own_size, max(nesting, own_nesting)
        if nesting >= MAX_NESTING:
            stop(f"it nests values more than {MAX_NESTING} deep")
        return self._record(holder, size, nesting + 1, _ITEM_BYTES * len(holder))

    def _record(self, value: object, size: int, nesting: int = 0, item_bytes: int = 0) -> tuple[int, int]:
        allow(size)
        if self._n_bytes > self._next_look:
            self._forget_unused()
        n_bytes = sys.getsizeof(value) + item_bytes + _RECORD_BYTES
        self._records[id(value)] = _Record(value, size, nesting, n_bytes)
        self._n_bytes += n_bytes
        return size, nesting

    def _forget_unused(self) -> None:
        """The newest go first, as they may be all that holds older ones."""
        unused = _Record(object(), 0, 0, 0)
        own_references, kept = sys.getrefcount(unused.value), []
        while self._records:
            if sys.getrefcount((record := self._records.popitem()[1]).value) > own_references:
                kept.append(record)
        self._records = {id(record.value): record for record in reversed(kept)}
        self._n_bytes = sum(record.n_bytes for record in kept)
        if self._n_bytes > MAX_HELD:
            stop(f"it holds more than {MAX_HELD >> 20} MiB")
        self._next_look = min(2 * self._n_bytes, MAX_HELD) + _SLACK


class Paced:
    """Items that are metered as they are taken, and may be no larger together than one value.

    As an instance it also parts a long chain of generators, which Python would free by recursion, with no limit.
    """

    def __init__(self, items: Iterable[Any]) -> None:
        self._items = items

    def __bool__(self) -> bool:
        return bool(self._items)

    def __iter__(self) -> Iterator[Any]:
        meter, size = current_meter(), 0
        if isinstance(self._items, str):
            allow(ITEM_SIZE * len(self._items))
        for item in self._items:
            allow(size := size + ITEM_SIZE + meter.size_of(item))
            meter.check_time()
            yield item


_meter: ContextVar[Meter] = ContextVar("meter")
current_meter = _meter.get


@contextmanager
def metering() -> Iterator[None]:
    reset = _meter.set(Meter())
    try:
        yield
    finally:
        _meter.reset(reset)
