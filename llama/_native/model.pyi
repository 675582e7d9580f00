from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex

class ModelHandle:
    n_vocab: int
    n_ctx_train: int
    n_embd: int
    n_layer: int
    n_gpu_layers: int
    placement: str
    n_params: int
    n_bytes: int
    chat_template: str | None
    rerank_template: str | None
    labels: list[str]
    has_decoder: bool
    has_encoder: bool
    has_state: bool
    add_bos: bool
    why_no_projector: str
    def __init__(
        self,
        path: bytes,
        *,
        device: bytes | None,
        n_gpu_layers: int,
        split_mode: int,
        main_gpu: int,
        tensor_split: list[float],
        vram_budget: int,
        n_cpu_moe: int,
        expert_cache: int,
        stream_from: int,
        room_for: dict[str, float],
        vocab_only: bool,
        repack: bool,
        use_mmap: bool,
        check_tensors: bool,
        mmproj: bytes | None,
        mmproj_is_optional: bool,
    ) -> None: ...
    def metadata(self) -> dict[str, Any]: ...
    def special_tokens(self) -> dict[str, int]: ...
    def markers(self) -> list[str]: ...
    def name(self, token: SupportsIndex) -> str: ...
    def is_eog(self, token: SupportsIndex) -> bool: ...
    def tokenize(self, text: bytes, add_special: bool, plain: Sequence[int] | None) -> list[int]: ...
    def tokenize_pair(self, first: bytes, second: bytes) -> tuple[list[int], list[int]]: ...
    def detokenize(self, ids: Iterable[SupportsIndex], special: bool) -> bytes: ...
    def piece(self, token: SupportsIndex, special: bool = False) -> bytes: ...
