"""The bytes of a file, wherever they are."""

import base64
import io
import os
import re
import stat
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, unquote_to_bytes

from llama.errors import FileAccessError

MAX_BYTES = 256 << 20

_DATA_URL = re.compile(r"data:([^,]{0,1024}),", re.IGNORECASE)
_FILE_URL = re.compile(r"file://(?:localhost)?(?=/)", re.IGNORECASE)
_OTHER_URL = re.compile(r"[a-z][a-z0-9+.-]{1,15}://", re.IGNORECASE)
_TO_STANDARD_BASE64 = str.maketrans("-_", "+/", " \t\r\n=")
_LONGEST_PATH = 4096


def file_bytes(source: object) -> bytes | None:
    """Of a path, a data URL, bytes or an open file. None for anything else, such as an array."""
    if isinstance(source, (bytes, bytearray, memoryview)):
        return _checked(bytes(source))
    if isinstance(source, str) and _is_url(source):
        return data_of_url(source)
    if isinstance(source, (str, os.PathLike)):
        return _read_path(_path_of(source))
    if isinstance(source, io.TextIOBase):
        raise TypeError('the file is open as text: open it with "rb"')
    return read_file(source) if hasattr(source, "read") else None  # type: ignore[arg-type]


def data_of_url(url: str) -> bytes:
    """Only a data URL will do, so this is safe for a stranger's text."""
    if not (head := _DATA_URL.match(url)):
        if _OTHER_URL.match(url) and not _FILE_URL.match(url):
            raise ValueError("URLs are never fetched: download it yourself, and give the file's own content")
        raise ValueError("a string names no file here: give the file's own content, as in data:image/png;base64,...")
    payload = url[head.end() :]
    if head[1].lower().endswith(";base64"):
        return from_base64(unquote(payload))
    return _checked(unquote_to_bytes(payload))


def from_base64(text: str) -> bytes:
    """In either alphabet, with or without line breaks and padding."""
    digits = text.translate(_TO_STANDARD_BASE64)
    _check_size(len(digits) * 3 // 4)
    try:
        data = base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)
    except ValueError:
        raise ValueError("the data is not valid base64") from None
    return _checked(data)


def read_file(file: IO[Any]) -> bytes:
    """From its start if it can go back there, since each turn of a conversation reads it again."""
    if getattr(file, "seekable", bool)():
        file.seek(0)
    data = bytearray()
    while block := file.read(1 << 20):
        data += block
        _check_size(len(data))
    return _checked(bytes(data))


def _is_url(text: str) -> bool:
    return bool(_DATA_URL.match(text) or (_OTHER_URL.match(text) and not _FILE_URL.match(text)))


def _path_of(source: str | os.PathLike[Any]) -> Path:
    from llama.convert.files import expand_home

    name = os.fsdecode(source)
    if scheme := _FILE_URL.match(name):
        name = unquote(name[scheme.end() :])
    if not name or len(name) > _LONGEST_PATH or "\0" in name:
        raise ValueError("this is neither a path nor a data URL, such as data:image/png;base64,...")
    return expand_home(name)


def _read_path(path: Path) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # Opening a pipe may wait for ever.
            raise ValueError(f"it is {'a folder' if stat.S_ISDIR(status.st_mode) else 'not an ordinary file'}")
        _check_size(status.st_size)
        with path.open("rb") as file:
            return read_file(file)
    except OSError as error:
        raise FileAccessError(f"cannot read '{path}': {error.strerror}") from None


def _check_size(n_bytes: int) -> None:
    if n_bytes > MAX_BYTES:
        raise ValueError(f"the file is larger than the limit of {MAX_BYTES >> 20} MiB")


def _checked(data: bytes) -> bytes:
    if not data:
        raise ValueError("the file is empty")
    _check_size(len(data))
    return data
