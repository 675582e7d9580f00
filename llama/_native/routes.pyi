from typing import Any

import numpy as np
from numpy.typing import NDArray

from llama._native.context import ContextHandle

def start(handle: ContextHandle, early: bool) -> None: ...
def stop(handle: ContextHandle) -> None: ...
def recorded(handle: ContextHandle) -> dict[str, Any]: ...
def default_constants() -> tuple[float, float]: ...
def replay(
    experts: NDArray[np.int16],
    n_experts: int,
    step_sizes: NDArray[np.int32],
    is_prompt: NDArray[np.bool_],
    settings: dict[str, float],
) -> NDArray[np.int32]: ...
