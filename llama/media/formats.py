"""What a file is, by its first bytes. Names and media types are too often wrong to go by."""

import re
from typing import NamedTuple


class Format(NamedTuple):
    name: str
    kind: str
    signature: bytes


_FORMATS = [
    Format("JPEG", "image", rb"\xff\xd8\xff"),
    Format("PNG", "image", rb"\x89PNG"),
    Format("WebP", "image", rb"RIFF....WEBP"),
    Format("GIF", "image", rb"GIF8[79]a"),
    Format("AVIF", "image", rb"....ftyp(?:avi[fs]|m[is]f1(?:....){1,6}?avi[fs])"),
    Format("TIFF", "image", rb"II[*+]\0|MM\0[*+]"),
    Format("BMP", "image", rb"BM.{12}[\x0c-\x7c]\0\0\0"),
    Format("Netpbm", "image", rb"P[1-6f]\s"),
    Format("HEIC", "image", rb"....ftyp(?:he[iv][cxms]|m[is]f1)"),
    Format("JPEG XL", "image", rb"\xff\x0a|\0\0\0\x0cJXL "),
    Format("SVG", "image", rb"(?:<\?xml.*?)?<svg"),
    Format("PostScript", "image", rb"%!PS|\xc5\xd0\xd3\xc6"),
    Format("PDF", "document", rb"%PDF"),
    Format("HTML", "document", rb"(?i:\s*<(?:!doctype )?html)"),
    Format("WAV", "audio", rb"(?:RIFF|RF64)....WAVE"),
    Format("FLAC", "audio", rb"fLaC"),
    Format("Ogg", "audio", rb"OggS"),
    Format("AIFF", "audio", rb"FORM....AIF"),
    Format("AAC", "audio", rb"\xff[\xf0\xf1\xf8\xf9]"),
    Format("MP3", "audio", rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]"),
    Format("M4A", "audio", rb"....ftypM4A"),
    Format("MP4", "video", rb"....ftyp"),
    Format("WebM", "video", rb"\x1a\x45\xdf\xa3"),
]
_HEAD = 512


def format_of(data: bytes) -> Format | None:
    return next((known for known in _FORMATS if re.match(known.signature, data[:_HEAD], re.DOTALL)), None)
