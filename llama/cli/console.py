"""The terminal and standard input, where Windows has other calls than the rest."""

import contextlib
import os
import sys
import time
from typing import TextIO

if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes import wintypes

    _VIRTUAL_TERMINAL_PROCESSING = 4

    def _handle(descriptor: int) -> wintypes.HANDLE:
        return wintypes.HANDLE(msvcrt.get_osfhandle(descriptor))

    def _bytes_in_pipe(descriptor: int) -> int | None:
        """None if it has ended, or is no pipe."""
        count = wintypes.DWORD()
        is_open = ctypes.windll.kernel32.PeekNamedPipe(_handle(descriptor), None, 0, None, ctypes.byref(count), None)
        return count.value if is_open else None

    def is_readable(descriptor: int, seconds: float | None) -> bool:
        start = time.monotonic()
        while _bytes_in_pipe(descriptor) == 0:  # select takes only sockets.
            if seconds is not None and time.monotonic() - start > seconds:
                return False
            time.sleep(0.002)
        return True

    def has_unread_bytes(descriptor: int) -> bool:
        count = _bytes_in_pipe(descriptor)
        return bool(os.fstat(descriptor).st_size if count is None else count)

    def allow_styles(stream: TextIO) -> None:
        with contextlib.suppress(OSError):
            console, mode = _handle(stream.fileno()), wintypes.DWORD()
            if ctypes.windll.kernel32.GetConsoleMode(console, ctypes.byref(mode)):
                ctypes.windll.kernel32.SetConsoleMode(console, mode.value | _VIRTUAL_TERMINAL_PROCESSING)

    def discard_typing() -> None:
        ctypes.windll.kernel32.FlushConsoleInputBuffer(_handle(sys.stdin.fileno()))

    def open_screen(errors: str = "strict") -> TextIO:
        return open("CONOUT$", "w", encoding="utf-8", errors=errors)  # noqa: PTH123

else:
    import fcntl
    import select
    import termios

    def is_readable(descriptor: int, seconds: float | None) -> bool:
        return bool(select.select([descriptor], [], [], seconds)[0])

    def has_unread_bytes(descriptor: int) -> bool:
        return any(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))

    def allow_styles(stream: TextIO) -> None:
        """Terminals obey escape sequences unasked."""

    def discard_typing() -> None:
        termios.tcflush(sys.stdin, termios.TCIFLUSH)

    def open_screen(errors: str = "strict") -> TextIO:
        """The terminal that standard input is typed on, wherever the other streams have been sent."""
        descriptor = os.open(os.ttyname(sys.stdin.fileno()), os.O_WRONLY | os.O_NOCTTY)
        return os.fdopen(descriptor, "w", encoding=sys.stdin.encoding, errors=errors)
