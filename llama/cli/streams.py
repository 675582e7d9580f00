"""Reading the user's text, and writing to the terminal."""

import codecs
import io
import logging
import os
import sys
from pathlib import Path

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
            stream.reconfigure(errors=errors)


def read_prompt(prompt: str | None, file: Path | None) -> str:
    """The text of -p, of -f, or else of standard input."""
    if prompt is not None and file is not None:
        raise ValueError("give the prompt with -p or with -f, not both")
    if prompt is not None:
        return prompt
    return _decode(sys.stdin.buffer.read(), "standard input") if file is None else read_text(file)


def read_text(file: Path) -> str:
    return _decode(file.read_bytes(), str(file))


def _decode(data: bytes, origin: str) -> str:
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except UnicodeDecodeError as error:
        raise ValueError(f"{origin} is not {error.encoding.upper()} text: {error.reason}") from None


def write(text: str) -> None:
    """A result, at once. Only a terminal gets it changed."""
    print(text.translate(_VISIBLE) if sys.stdout.isatty() else text, end="", flush=True)


def note(line: str) -> None:
    print(line.translate(_VISIBLE), file=sys.stderr, flush=True)


class NoteHandler(logging.Handler):
    """Warnings quote files, so they too are made safe for the terminal."""

    def emit(self, record: logging.LogRecord) -> None:
        note(f"llama: {record.getMessage()}")
