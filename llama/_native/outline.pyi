from collections.abc import Sequence
from typing import Literal, NamedTuple

from llama._native.gguf import Header

class Sizes(NamedTuple):
    architecture: str
    n_params: int
    n_active_params: int
    n_vocab: int
    n_ctx_train: int
    n_layers: int
    n_experts: int

class Part(NamedTuple):
    weights: int
    tables: int
    borrowed: int
    context: int
    scratch: int
    n_layers: int
    n_cached_experts: int
    n_segment: int

class Work(NamedTuple):
    part: int
    kind: Literal["products", "experts", "attention", "scans", "rest"]
    type: str
    hosted: bool
    calls: float
    bytes: float
    multiply_adds: float
    values: float

def read_header(start: bytes, name: str) -> Header | None: ...

class Outline:
    def __init__(self, header: Header, *, is_config: bool = False) -> None: ...
    def sizes(self) -> Sizes: ...
    def set_mix(self, file_type: int | None) -> int: ...
    def set_type(self, type_name: str) -> int: ...
    def plan(
        self,
        gpus: Sequence[tuple[int, int, bool]],
        n_ctx: int,
        n_ubatch: int,
        type_k: int,
        type_v: int,
        n_checkpoints: int,
    ) -> list[Part]: ...
    def count_work(self, n_tokens: int, depth: int) -> list[Work]: ...
    def time(self, device: str, n_tokens: int, depth: int, n_repeats: int) -> list[float]: ...
