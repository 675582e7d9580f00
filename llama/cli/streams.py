"""Reading the user's text, and writing to the terminal."""

import contextlib
import io
import logging
import os
import stat
import sys
from pathlib import Path

from llama._text import decode_text, read_text
from llama.cli.console import allow_styles, has_unread_bytes, is_readable
from llama.cli.parsing import UsageError

PIPE_PATIENCE = 2  # Seconds.

# Text from a model or a file must not be able to drive the terminal. Control characters show as their symbols.
_VISIBLE = {code: 0x2400 + code for code in range(0x20) if chr(code) not in "\t\n\r"}
_VISIBLE |= dict.fromkeys(range(0x7F, 0xA0), 0xFFFD)


def prepare_streams() -> None:
    """Lets no text fail to pass: a model may write what the locale cannot, and a terminal may send half a character."""
    for name, mode, errors in [
        ("stdin", "r", "surrogateescape"),
        ("stdout", "w", "backslashreplace"),
        ("stderr", "w", "backslashreplace"),
    ]:
        if getattr(sys, name) is None:  # The command was started with it closed.
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            # Only a terminal has a reason to follow the locale.
            encoding = None if stream.isatty() else "utf-8-sig" if mode == "r" else "utf-8"
            stream.reconfigure(encoding=encoding, errors=errors)
    allow_styles(sys.stderr)


def read_prompt(prompt: str | None, file: Path | None) -> str:
    """The text of -p, of -f, or else of standard input."""
    if prompt is not None and file is not None:
        raise UsageError("give the prompt with -p or with -f, not both")
    if prompt is not None:
        return prompt
    return decode_text(sys.stdin.buffer.read(), "standard input") if file is None else read_text(file)


def read_pipe_if_fed() -> str:
    """The text of a standard input that may only be inherited, such as ssh's, which stays open and never speaks."""
    descriptor = sys.stdin.fileno()
    if stat.S_IFMT(os.fstat(descriptor).st_mode) not in {stat.S_IFIFO, stat.S_IFSOCK, stat.S_IFREG}:
        return ""
    if not is_readable(descriptor, PIPE_PATIENCE):
        note("llama: going on without standard input, which is silent: --stdin waits for it, and --no-stdin skips it")
        return ""
    # Once a text has begun, to give up on it would be to cut it short.
    data = bytearray()
    has_warned = False
    while True:
        if not is_readable(descriptor, None if has_warned else PIPE_PATIENCE):
            note("llama: waiting for the rest of standard input (--no-stdin skips it)")
            has_warned = True
        elif block := os.read(descriptor, 1 << 16):
            data += block
        else:
            return decode_text(bytes(data), "standard input")


def has_unread_input() -> bool:
    """Whether a pipe or a file on standard input holds something now. None of it is taken."""
    with contextlib.suppress(OSError):
        return not sys.stdin.isatty() and has_unread_bytes(sys.stdin.fileno())
    return False


def as_text(typed: str, origin: str) -> str:
    """An argument or a line, with the bytes that the locale could not decode read as UTF-8."""
    try:
        return typed.encode(errors="surrogateescape").decode()
    except UnicodeError:
        raise ValueError(f"{origin} is not UTF-8 text") from None


def write(text: str) -> None:
    """A result, at once. Only a terminal gets it changed."""
    print(text.translate(_VISIBLE) if sys.stdout.isatty() else text, end="", flush=True)


def write_faintly(text: str) -> None:
    """On stderr, and dim on a terminal."""
    text = text.translate(_VISIBLE)
    is_styled = sys.stderr.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    print(f"\x1b[2m{text}\x1b[22m" if is_styled else text, end="", file=sys.stderr, flush=True)


def note(line: str) -> None:
    print(line.translate(_VISIBLE), file=sys.stderr, flush=True)


class NoteHandler(logging.Handler):
    """Warnings quote files, so they too are made safe for the terminal."""

    def emit(self, record: logging.LogRecord) -> None:
        note(f"llama: {record.getMessage()}")
