from array import array

import numpy as np
from numpy.typing import NDArray

from llama._native.model import ModelHandle

class EmbeddingHandle:
    pooling: str
    width: int
    has_position_table: bool
    def __init__(
        self, model: ModelHandle, *, pooling: str | None, n_ctx: int, n_threads: int, n_ubatch: int, n_seq_max: int
    ) -> None: ...
    def run(self, inputs: list[array[int]], indices: list[int], results: NDArray[np.float32]) -> None: ...
