"""The length of an MP3. Unless a file states it, libsndfile guesses it from the first frame, and reads no further."""

import re

_LAYER_3_HEADER = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]..", re.DOTALL)
_LENGTH_TAG = re.compile(rb"Xing|Info")
_MPEG_1 = 3


def states_length(data: bytes) -> bool:
    header = _first_header(data)
    return header is not None and _LENGTH_TAG.search(data, header.start(), header.start() + 64) is not None


def with_smallest_frame_first(data: bytes, rate: int) -> tuple[bytes, int]:
    """The guess then cannot fall short. Also returns the samples of silence that this adds."""
    if (header := _first_header(data)) is None:
        return data, 0
    sync, version, speeds, mode = header[0]
    n_samples, bits_a_second = (1152, 32_000) if version >> 3 & 3 == _MPEG_1 else (576, 8000)
    without_checksum, at_lowest_bitrate = version | 1, speeds & 0x0C | 0x10
    frame = bytes([sync, without_checksum, at_lowest_bitrate, mode]).ljust(
        n_samples * bits_a_second // (8 * rate), b"\0"
    )
    return frame + data[header.start() :], n_samples


def _first_header(data: bytes) -> re.Match[bytes] | None:
    start = 0
    while data.startswith(b"ID3", start):  # A tag's size has seven bits in each of four bytes.
        start += 10 + sum(byte << 7 * (3 - i) for i, byte in enumerate(data[start + 6 : start + 10]))
    return _LAYER_3_HEADER.search(data, start, start + 4096)
