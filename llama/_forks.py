"""A forked child has only the thread that forked, so it must never wait for what another one held."""

import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class _Inherited(Protocol):
    def _after_fork(self) -> None: ...


_watching: weakref.WeakSet[_Inherited] = weakref.WeakSet()


def watch_forks(owner: _Inherited) -> None:
    """For as long as it lives, its `_after_fork` runs in each new child."""
    _watching.add(owner)


class Lock:
    """A child finds it free, so what it guards must be sound between any two statements."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        watch_forks(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _after_fork(self) -> None:
        self._lock = threading.Lock()


class cached_property(functools.cached_property[T]):  # noqa: N801
    """As from Python 3.12 on. Before, one lock serves every instance of a class."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        super().__init__(function)
        self.lock = nullcontext()


def _tell_of_fork() -> None:
    for owner in list(_watching):
        owner._after_fork()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_tell_of_fork)
