"""Python's exit ends a daemon thread wherever that next asks for the GIL. Inside llguidance, the process crashes."""

import atexit
import functools
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_calls: deque[object] = deque()  # Those in progress.
_is_exiting = threading.Event()


def delays_exit(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """The exit waits for a call in progress. From then on, a daemon thread that calls it ends quietly."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if threading.get_ident() == threading.main_thread().ident:
            return function(*args, **kwargs)
        _calls.append(function)
        try:
            if _is_exiting.is_set() and threading.current_thread().daemon:
                raise SystemExit
            return function(*args, **kwargs)
        finally:
            _calls.pop()

    return call


@atexit.register
def _wait_for_calls() -> None:
    _is_exiting.set()
    while _calls:
        time.sleep(0.001)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_calls.clear)
