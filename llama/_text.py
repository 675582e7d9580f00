"""A user's text, as any editor may have saved it."""

import codecs
import io
from pathlib import Path


def read_text(file: Path, limit: int | None = None) -> str:
    """A file that is sure to have more than `limit` characters is refused before it has filled the memory."""
    if limit is None:
        return decode_text(file.read_bytes(), str(file))
    most_bytes = 4 * (limit + 1)  # With a byte order mark.
    with file.open("rb") as opened:
        data = opened.read(most_bytes + 1)
    if len(data) > most_bytes:
        raise ValueError(f"{file} is longer than the limit of {limit:,} characters")
    return decode_text(data, str(file))


def decode_text(data: bytes, origin: str) -> str:
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except UnicodeDecodeError as error:
        raise ValueError(f"{origin} is not {error.encoding.upper()} text: {error.reason}") from None
