"""Reads a checkpoint's small files, and words what goes wrong."""

import json
import os
import reprlib
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from llama.errors import FileAccessError, LlamaError, ModelFormatError, ModelNotFoundError

MAX_JSON_BYTES = 100_000_000  # safetensors' own limit for a header

_short = reprlib.Repr()
_short.maxstring = 120


def quote(value: object) -> str:
    """A value from a file, made printable and short for a message."""
    return _short.repr(value)


def quote_some(names: Sequence[str], most: int = 3) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(quote, names[:most])) + rest


def expand_home(path: str | os.PathLike[str]) -> Path:
    """As in a shell, "~name" stays as it is if there is no such user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own raises for an unknown user)


def output_file(path: str | os.PathLike[str]) -> Path:
    """A file to write. Path would drop a last slash, and so make a file of what was meant as a folder."""
    if (name := os.fspath(path)).endswith(("/", os.sep)):
        raise ValueError(f"the output '{name}' names a folder: add the name of the file")
    return expand_home(path)


@contextmanager
def accessing(path: Path, action: str = "read") -> Iterator[None]:
    """Turns the system's errors into this package's."""
    try:
        yield
    except LlamaError:
        raise
    except OSError as error:
        missing = isinstance(error, FileNotFoundError) and action == "read"
        error_type = ModelNotFoundError if missing else FileAccessError
        raise error_type(f"cannot {action} '{path}': {error.strerror or error}") from error


def refuse_to_overwrite(output: Path, inputs: Iterable[Path], what: str) -> None:
    """Raises if the output is one of the inputs, under any name."""
    exists = os.path.exists  # Unlike Path's own, it never raises.
    if exists(output) and any(exists(path) and output.samefile(path) for path in inputs):
        raise ValueError(f"the output '{output}' is {what}")


def refuse_to_replace_other_format(output: Path) -> None:
    """Raises if the output is a file that a model should not replace, as its name is then likely to be a mistake."""
    if not os.path.isfile(output):  # noqa: PTH113 (Path's own may raise)
        return
    with accessing(output, "write"), output.open("rb") as file:
        start = file.read(4)
    if start not in (b"", b"GGUF"):
        raise ValueError(f"the output '{output}' exists and is not a GGUF file: choose another name, or remove it")
    if start and is_gguf_imatrix(output):
        raise ValueError(f"the output '{output}' is an importance matrix: choose another name, or remove it")


def is_gguf_imatrix(path: Path) -> bool:
    from llama._native.gguf import Header

    with suppress(LlamaError):
        return str(Header(path).metadata().get("general.type")) == "imatrix"
    return False


def refuse_stand_in(path: Path, start: bytes) -> None:
    """Raises if a file begins like something that a failed download leaves in its place."""
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not start:
        raise ModelFormatError(f"'{path}' is empty (0 bytes): download it again")
    if text.startswith(b"version https://git-lfs"):
        raise ModelFormatError(f"'{path}' is a Git LFS pointer, not the file itself: run `git lfs pull`")
    if text.startswith((b"<!doctype html", b"<html")):
        raise ModelFormatError(f"'{path}' is an HTML page: the download saved a web page instead of the file")


def read_small_file(path: Path) -> bytes:
    with accessing(path):
        if path.stat().st_size > MAX_JSON_BYTES:
            raise ModelFormatError(f"'{path}' is over the limit of {MAX_JSON_BYTES} bytes")
        raw = path.read_bytes()
    refuse_stand_in(path, raw[:256])
    return raw


def read_json(path: Path) -> object:
    raw = read_small_file(path)
    try:
        return json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise ModelFormatError(f"'{path}' is not valid JSON: {error}") from error


def read_json_object(path: Path) -> dict[str, Any]:
    if not isinstance(content := read_json(path), dict):
        raise ModelFormatError(f"'{path}' does not hold a JSON object")
    return content


def write_json(path: Path, content: object) -> None:
    """It appears whole or not at all, in a folder that is made if need be."""
    staged = path.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        staged.write_text(json.dumps(content), encoding="ascii")
        staged.replace(path)
    finally:
        with suppress(OSError):
            staged.unlink()
