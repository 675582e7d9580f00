from array import array
from collections.abc import Iterable
from threading import RLock
from typing import SupportsIndex

import numpy as np
from numpy.typing import NDArray

from llama._native.model import ModelHandle

class ContextHandle:
    model: ModelHandle
    lock: RLock
    n_ctx: int
    n_ubatch: int
    n_seq_max: int
    n_threads: int
    def __init__(self, model: ModelHandle, *, n_ctx: int, n_threads: int, n_ubatch: int, n_seq_max: int) -> None: ...
    def tokens(self, seq: int) -> list[int]: ...
    def reset(self) -> None: ...
    def truncate(self, seq: int, length: int) -> None: ...
    def copy(self, source: int, target: int) -> None: ...
    def decode(self, batch: dict[int, Iterable[SupportsIndex]], all_logits: bool) -> list[NDArray[np.float32]]: ...
    def resume(self, tokens: array[int]) -> tuple[NDArray[np.float32], int]: ...
