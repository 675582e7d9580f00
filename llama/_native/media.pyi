from array import array
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from llama._native.model import ModelHandle

MODALITIES: dict[Literal["image", "audio"], int]

def media_marker(model: ModelHandle, kind: Literal["image", "audio"]) -> tuple[str, str] | None: ...

class MediaHandle:
    tokens: array[int]
    @staticmethod
    def image(model: ModelHandle, pixels: NDArray[np.uint8], max_tokens: int = 0) -> MediaHandle: ...
    @staticmethod
    def audio(model: ModelHandle, samples: NDArray[np.float32], rate: int) -> MediaHandle: ...
    @property
    def n_encoded(self) -> int: ...
    @property
    def n_bytes(self) -> int: ...
    def next_cut(self, n_tokens: int) -> int: ...
