import os
from collections.abc import Callable, Iterable, Mapping

from numpy.typing import ArrayLike

from llama._native.gguf import Header

def file_types() -> dict[str, int]: ...
def mixes() -> dict[str, bool]: ...

class Recipe:
    def __init__(
        self,
        mix: str,
        *,
        importance: Mapping[str, ArrayLike] | None = None,
        tensor_types: Iterable[tuple[str, str]] = (),
        metadata: Mapping[str, str | int] | None = None,
        output_type: str | None = None,
        embedding_type: str | None = None,
        pure: bool = False,
        allow_requantize: bool = False,
        quantize_output: bool = True,
        keep_split: bool = False,
        n_threads: int = 0,
    ) -> None: ...
    @property
    def mix(self) -> str: ...
    def set_metadata(self, metadata: Mapping[str, str | int]) -> None: ...
    def calibrate(self, chunks: ArrayLike, max_file_size: int = 0) -> None: ...
    def plan(self, source: str | os.PathLike[str], report: Callable[[float], object] | None = None) -> Header: ...
    def rehearse(self, source: str | os.PathLike[str]) -> None: ...
    def run(
        self, source: str | os.PathLike[str], output: str | os.PathLike[str], report: Callable[[float], object]
    ) -> None: ...
