"""Ending in good order, for a command that starts other programs."""

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NoReturn


@contextmanager
def signals_as_exits() -> Iterator[None]:
    """Servers run in process groups of their own, so they would outlive a signal that simply killed this process."""

    def leave(number: int, _frame: object) -> NoReturn:
        sys.exit(128 + number)

    if sys.platform == "win32":
        hang_up = signal.SIGBREAK
    else:
        hang_up = signal.SIGHUP
    with ExitStack() as stack:
        for number in (signal.SIGTERM, hang_up):
            if signal.getsignal(number) == signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, leave))
        yield
