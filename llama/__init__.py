"""Run language models on your own machine."""

from llama._native.library import version as _version
from llama.adapter import Adapter
from llama.chat.calls import ToolCall, ToolCallDelta
from llama.context import Context
from llama.engine import AsyncEngine, AsyncStream, Engine, EngineCounters, Stream
from llama.errors import (
    BackendError,
    ClosedError,
    ContextFullError,
    DeviceMemoryError,
    DownloadError,
    FileAccessError,
    GrammarError,
    LlamaError,
    ModelFormatError,
    ModelNotFoundError,
    OutOfMemoryError,
    QueueFullError,
    UnsupportedModelError,
)
from llama.generation import Chunk, Completion, TokenLogprob, Usage
from llama.hardware import Device, devices
from llama.model import Model
from llama.sampler import Sampler
from llama.speculation import Speculation, SpeculationCounters
from llama.tools.quantize import Quantization, quantize
from llama.traffic import WeightTraffic

__version__ = _version()

__all__ = [
    "Adapter",
    "AsyncEngine",
    "AsyncStream",
    "BackendError",
    "Chunk",
    "ClosedError",
    "Completion",
    "Context",
    "ContextFullError",
    "Device",
    "DeviceMemoryError",
    "DownloadError",
    "Engine",
    "EngineCounters",
    "FileAccessError",
    "GrammarError",
    "LlamaError",
    "Model",
    "ModelFormatError",
    "ModelNotFoundError",
    "OutOfMemoryError",
    "Quantization",
    "QueueFullError",
    "Sampler",
    "Speculation",
    "SpeculationCounters",
    "Stream",
    "TokenLogprob",
    "ToolCall",
    "ToolCallDelta",
    "UnsupportedModelError",
    "Usage",
    "WeightTraffic",
    "devices",
    "quantize",
]
