"""A model's latest images and recordings, so that a conversation decodes and encodes each only once."""

from __future__ import annotations

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

from llama._native.media import MediaHandle
from llama.media.sources import file_bytes

if TYPE_CHECKING:
    from llama._native.model import ModelHandle
    from llama.media.images import Pixels
    from llama.media.parts import Attachment

MAX_BYTES = 256 << 20
MAX_ITEMS = 256


class MediaCache:
    """Keyed by content, so a file that has changed is a new one. Threads may share it."""

    def __init__(self, model: ModelHandle, image_max_tokens: int | None = None) -> None:
        self.model = model
        self._image_max_tokens = image_max_tokens or 0
        self._handles: OrderedDict[Hashable, MediaHandle] = OrderedDict()
        self._lock = threading.Lock()

    def handle(self, attachment: Attachment) -> MediaHandle:
        with attachment.named_in_errors():
            data = file_bytes(attachment.source)
            if attachment.kind == "image":
                return self._image(data or attachment.source)
            return self._audio(data or attachment.source)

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

    def _audio(self, source: object) -> MediaHandle:
        from llama.media.audio import read_audio

        if isinstance(source, bytes):
            return self._kept("audio file", source, lambda: MediaHandle.audio(self.model, *read_audio(source)))
        samples, rate = read_audio(source)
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
