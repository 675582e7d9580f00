"""A user's text, as any editor may have saved it."""

import codecs
import io
from pathlib import Path


def read_text(file: Path) -> str:
    return decode_text(file.read_bytes(), str(file))


def decode_text(data: bytes, origin: str) -> str:
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except UnicodeDecodeError as error:
        raise ValueError(f"{origin} is not {error.encoding.upper()} text: {error.reason}") from None
