"""A recording as one channel of floats, at its own rate."""

import io
import numbers
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llama._arguments import integer
from llama.errors import LlamaError
from llama.media import mp3
from llama.media.formats import format_of
from llama.media.sources import file_bytes

MAX_SECONDS = 3600
MAX_SAMPLES = 1 << 29  # Over all channels.
MIN_RATE, MAX_RATE = 1000, 768_000

_READABLE = "WAV", "FLAC", "MP3", "Ogg", "AIFF"
_MAX_CHANNELS = 64  # Of an array, whose other axis is time.
_BLOCK = 1 << 18  # Samples to decode at once.
_TRUSTED_BLOCKS = 256  # So many are kept before it is known that a file ends within the limits.
_UNKNOWN_FRAMES = 2**63 - 1
_UNKNOWN_BYTES = 0x7F000000  # A program that writes to a pipe claims at least so many.
_SHORT_CHUNK = re.compile(r"^\s*(?:data|SSND|Data Size)\s*: (\d+) \(should be (\d+)\)", re.MULTILINE)
_HEADROOM = 4  # Floats may go past 1, but beyond this they are on another scale.


Admit = Callable[[float], object]
"""Hears the seconds that a recording has at least, before they are decoded, and raises if they are too many."""


class Sound(NamedTuple):
    samples: NDArray[np.float32]
    rate: int


class _Bytes(io.BytesIO):
    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        """A damaged file can send libsndfile anywhere, and an exception in its callback would only be printed."""
        with suppress(ValueError, OverflowError):
            super().seek(offset, whence)
        return self.tell()


def read_audio(source: object, admit: Admit = lambda _: None) -> Sound:
    match source:
        case (numbers.Integral() as rate, samples) | (samples, rate) | {"array": samples, "sampling_rate": rate} if (
            isinstance(source, (tuple, list, Mapping))
        ):
            sound = _from_array(np.asarray(samples), _checked_rate(rate), admit)
        case _ if (data := file_bytes(source)) is not None:
            sound = _from_file(data, admit)
        case _:
            raise TypeError(
                f"audio must be a path, bytes, a file, a data URL or (samples, rate), not {type(source).__name__}"
            )
    if not np.isfinite(peak := max(sound.samples.max(), -sound.samples.min())):
        raise ValueError("the audio has samples that are not finite")
    return sound._replace(samples=sound.samples / peak) if peak > _HEADROOM else sound


def _from_array(array: NDArray[Any], rate: int, admit: Admit) -> Sound:
    if array.ndim not in {1, 2} or (array.ndim == 2 and min(array.shape) > _MAX_CHANNELS):
        raise ValueError(f"samples must be [time], [time, channels] or [channels, time], not {array.shape}")
    if array.size == 0:
        raise ValueError("the audio is empty")
    frames = array[:, None] if array.ndim == 1 else array.T if array.shape[0] < array.shape[1] else array
    _check_length(len(frames), frames.shape[1], rate)
    admit(len(frames) / rate)
    if array.dtype.kind == "f":
        return Sound(_mixed(frames), rate)
    if array.dtype.kind not in "iu" or array.itemsize > 4:
        raise TypeError(f"samples must be floats, or integers of 8, 16 or 32 bits, not {array.dtype}")
    silence = 1 if array.dtype.kind == "u" else 0
    return Sound(_mixed(frames) / np.float32(2 ** (8 * array.itemsize - 1)) - np.float32(silence), rate)


def _from_file(data: bytes, admit: Admit) -> Sound:
    known = format_of(data)
    wanted = f"audio must be one of {', '.join(_READABLE)}, or another that libsndfile reads"
    if known and known.name not in _READABLE:
        raise ValueError(f"the file is {known.name}, and {wanted}")
    soundfile = _soundfile()
    try:
        with soundfile.SoundFile(_Bytes(data)) as file:
            rate, is_stated, n_added = _checked_rate(file.samplerate), file.frames != _UNKNOWN_FRAMES, 0
            if file.format == "MP3" and not mp3.states_length(data):
                is_stated = False
                if file.subtype == "MPEG_LAYER_III":
                    data, n_added = mp3.with_smallest_frame_first(data, rate)
        samples = _joined(lambda: _blocks(data, admit, is_stated=is_stated), is_stated=is_stated)[n_added:]
    except soundfile.LibsndfileError as error:
        if known is None:
            raise ValueError(f"the file is not audio of a known format: {wanted}") from error
        raise ValueError(f"the {known.name} file is corrupt or cut short ({error.error_string})") from error
    if samples.size == 0:
        raise ValueError("the audio is empty")
    return Sound(samples, rate)


def _joined(decode: Callable[[], Iterator[NDArray[np.float32]]], *, is_stated: bool) -> NDArray[np.float32]:
    """A long file of unknown length is decoded twice, so that one past a limit never takes the memory."""
    blocks = decode()
    kept = list(islice(blocks, None if is_stated else _TRUSTED_BLOCKS))
    if sum(map(len, blocks)):
        kept = list(decode())
    return np.concatenate(kept) if kept else np.empty(0, np.float32)


def _blocks(data: bytes, admit: Admit, *, is_stated: bool) -> Iterator[NDArray[np.float32]]:
    """`is_stated`: the file's length is known, and not a guess."""
    with _soundfile().SoundFile(_Bytes(data)) as file:
        rate, n_frames, n_admitted = file.samplerate, 0, 0
        if is_stated:
            _check_length(file.frames, file.channels, rate)
            admit((n_admitted := file.frames) / rate)
        file.seekable = lambda: False  # Or soundfile seeks after each block, which makes an MP3 click.
        while len(block := file.read(_BLOCK // file.channels, "float32", always_2d=True)):
            n_frames += len(block)
            _check_length(n_frames, file.channels, rate)
            if n_frames > 2 * n_admitted:
                admit((n_admitted := n_frames) / rate)
            yield _mixed(block)
        if (is_stated and n_frames < file.frames) or _is_cut(file.extra_info):
            raise ValueError(f"the {file.format} file is cut short, after {n_frames / rate:.1f} seconds")


def _is_cut(log: str) -> bool:
    """libsndfile reads what there is of a file, and says only in its log that there should be more."""
    if sizes := _SHORT_CHUNK.search(log):
        return int(sizes[2]) + 1 < int(sizes[1]) < _UNKNOWN_BYTES
    return "lacks an end-of-stream bit" in log and "Junk after the last page" in log  # An Ogg stream, in mid-page.


def _mixed(frames: NDArray[Any]) -> NDArray[np.float32]:
    n_channels = frames.shape[1]
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(frames, np.float32) @ np.full(n_channels, 1 / n_channels, np.float32)


def _checked_rate(rate: object) -> int:
    whole = int(rate) if isinstance(rate, float) and rate.is_integer() else rate
    return integer("the sample rate", whole, MIN_RATE, MAX_RATE)


def _check_length(n_frames: int, n_channels: int, rate: int) -> None:
    if n_frames > MAX_SECONDS * rate:
        raise ValueError(f"the audio is longer than the limit of {MAX_SECONDS // 60} minutes")
    if n_frames * n_channels > MAX_SAMPLES:
        raise ValueError(f"the audio has more than the limit of {MAX_SAMPLES:,} samples, over all its channels")


def _soundfile() -> Any:
    try:
        import soundfile
    except ImportError:
        raise LlamaError(
            "audio files need soundfile, of the audio extra: in the source, run pip install '.[audio]'"
        ) from None
    except OSError as error:
        raise LlamaError(f"audio files need libsndfile, which soundfile cannot load: {error}") from None
    return soundfile
