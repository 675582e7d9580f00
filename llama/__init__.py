"""Run language models on your own machine."""

from llama.errors import (
    BackendError,
    ClosedError,
    ContextFullError,
    DownloadError,
    FileAccessError,
    LlamaError,
    ModelFormatError,
    ModelNotFoundError,
    OutOfMemoryError,
    UnsupportedModelError,
)

__all__ = [
    "BackendError",
    "ClosedError",
    "ContextFullError",
    "DownloadError",
    "FileAccessError",
    "LlamaError",
    "ModelFormatError",
    "ModelNotFoundError",
    "OutOfMemoryError",
    "UnsupportedModelError",
]
