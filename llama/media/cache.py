"""A model's latest images and recordings, so that a conversation decodes and encodes each only once."""

from __future__ import annotations

import hashlib
import sys
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

from llama._forks import Lock
from llama._native.media import MediaHandle
from llama.errors import ContextFullError
from llama.media.sources import file_bytes

if TYPE_CHECKING:
    from llama._native.model import ModelHandle
    from llama.media.images import Pixels
    from llama.media.parts import Attachment

MAX_BYTES = 256 << 20
MAX_ITEMS = 256

_BRIEF = 60  # Seconds of sound that cost too little to be worth counting first.


class MediaCache:
    """Keyed by content, so a file that has changed is a new one. Threads may share it."""

    def __init__(self, model: ModelHandle, image_max_tokens: int | None = None) -> None:
        self.model = model
        self._image_max_tokens = image_max_tokens or 0
        self._handles: OrderedDict[Hashable, MediaHandle] = OrderedDict()
        self._lock = Lock()

    def handle(self, attachment: Attachment, n_ctx: int = sys.maxsize) -> MediaHandle:
        """A recording that has more than `n_ctx` tokens may be refused before it is decoded."""
        with attachment.named_in_errors():
            data = file_bytes(attachment.source)
            if attachment.kind == "image":
                return self._image(data or attachment.source)
            return self._audio(data or attachment.source, attachment.where, n_ctx)

    def clear(self) -> None:
        with self._lock:
            self._handles.clear()

    def _image(self, source: object) -> MediaHandle:
        from llama.media.images import read_image

        def make(pixels: Pixels) -> MediaHandle:
            return MediaHandle.image(self.model, pixels, self._image_max_tokens)

        if isinstance(source, bytes):
            return self._kept("image file", source, lambda: make(read_image(source)))
        pixels = read_image(source)
        return self._kept(pixels.shape, pixels.data, lambda: make(pixels))

    def _audio(self, source: object, where: str, n_ctx: int) -> MediaHandle:
        import numpy as np

        from llama.media.audio import MIN_RATE, read_audio

        def admit(seconds: float) -> None:
            if seconds <= _BRIEF:
                return
            # The count follows from the length alone, so coarse silence can stand in.
            silence = np.zeros(int(seconds * MIN_RATE), np.float32)
            if (n_tokens := len(MediaHandle.audio(self.model, silence, MIN_RATE).tokens)) > n_ctx:
                raise ContextFullError(
                    f"{where} has {n_tokens} tokens in {seconds:.0f} seconds, and the context holds {n_ctx}"
                )

        if isinstance(source, bytes):
            return self._kept("audio file", source, lambda: MediaHandle.audio(self.model, *read_audio(source, admit)))
        samples, rate = read_audio(source, admit)
        return self._kept(rate, samples.data, lambda: MediaHandle.audio(self.model, samples, rate))

    def _kept(self, form: Hashable, content: bytes | memoryview, make: Callable[[], MediaHandle]) -> MediaHandle:
        key = form, hashlib.sha256(content).digest()
        with self._lock:
            if key in self._handles:
                self._handles.move_to_end(key)
                return self._handles[key]
        handle = make()
        if handle.n_bytes > MAX_BYTES:
            return handle
        with self._lock:
            handle = self._handles.setdefault(key, handle)  # Threads that raced to it share one encoding.
            while len(self._handles) > MAX_ITEMS or sum(kept.n_bytes for kept in self._handles.values()) > MAX_BYTES:
                self._handles.popitem(last=False)
        return handle
