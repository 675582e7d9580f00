"""All that planning needs to know of a model, none of which is its weights."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from llama._arguments import integer
from llama._native.gguf import Header
from llama._native.outline import Outline
from llama._native.quantize import file_types
from llama.convert.config import settings_of
from llama.convert.mixes import usual_name
from llama.convert.quants import UNQUANTIZED
from llama.errors import ModelFormatError
from llama.fit.stand_ins import config_of_size

FORMAT_VERSION = 1
LEAST_PARAMS, MOST_PARAMS = 10**6, 10**14
MOST_LAYERS = 512  # Splitting a model between devices takes a time that grows as their cube.
USUAL_QUANTS = (
    *("F16", "Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "IQ4_XS", "Q3_K_M", "IQ3_XXS"),
    *("Q2_K", "IQ2_M", "IQ2_XS", "IQ2_XXS", "IQ1_M"),
)
PACKED_QUANT = "MXFP4_MOE"

# A token's share of a file's header: its text, its type, and its merge.
_HEADER_BYTES_PER_TOKEN = 38


class Description:
    """Make one with `from_config`, `from_header`, `from_counts`, `from_json` or `llama.fit.describe`.

    Each raises UnsupportedModelError for a model that this version cannot run. Threads may share one.
    """

    def __init__(self, facts: Mapping[str, Any], name: str, extra_bytes: int, *, estimated: bool = False) -> None:
        self.name = name
        self.extra_bytes = integer("extra_bytes", extra_bytes, 0, 2**50)
        """Of weights that are loaded beside the model's, such as a projector."""
        self.estimated = estimated
        """Only its size is known, so its shape is a guess."""
        self._facts = facts
        self._lock = threading.Lock()
        try:
            is_config = "config" in facts
            self._outline = Outline(
                settings_of(facts["config"]) if is_config else _header_of(facts), is_config=is_config
            )
        except ModelFormatError as error:
            raise type(error)(f"'{name}' cannot be run: {error}") from error
        except ValueError as error:  # such as a NUL in its architecture's name
            raise ModelFormatError(f"'{name}' cannot be run: {error}") from error

        sizes = self._outline.sizes()
        if sizes.n_layers > MOST_LAYERS:
            raise ModelFormatError(f"'{name}' has {sizes.n_layers} layers, and a plan's limit is {MOST_LAYERS}")
        self.architecture = "" if estimated else sizes.architecture
        self.n_params, self.n_active_params = sizes.n_params, sizes.n_active_params
        self.n_layers, self.n_experts = sizes.n_layers, sizes.n_experts
        self.n_vocab, self.n_ctx_train = sizes.n_vocab, sizes.n_ctx_train

        packing = facts["config"].get("quantization_config") if is_config else None
        self._is_packed = isinstance(packing, dict) and packing.get("quant_method") == "mxfp4"
        self.stored_quant: str = PACKED_QUANT if self._is_packed else "F16" if is_config else _quant_of(facts)
        """That of its file, or of its checkpoint's exact conversion."""
        self.quants = (PACKED_QUANT,) if self._is_packed else USUAL_QUANTS
        """Those worth listing, from the largest down. Experts that come in MXFP4 stay so, whatever is asked."""

    @classmethod
    def from_config(cls, config: Mapping[str, Any], *, name: str = "the model", extra_bytes: int = 0) -> Self:
        """From the contents of a config.json."""
        return cls({"config": dict(config)}, name, extra_bytes)

    @classmethod
    def from_header(cls, header: Header, *more_parts: Header, name: str = "the model", extra_bytes: int = 0) -> Self:
        metadata = header.metadata()
        architecture = str(metadata.get("general.architecture"))
        kept = {
            key: value.tolist() if isinstance(value, np.generic | np.ndarray) else value
            for key, value in metadata.items()
            if key.startswith(f"{architecture}.")
            or key in ("general.architecture", "general.file_type")
            or (key.startswith("tokenizer.") and isinstance(value, np.integer))
        }
        if isinstance(tokens := metadata.get("tokenizer.ggml.tokens"), list):
            kept[f"{architecture}.vocab_size"] = len(tokens)
        tensors = [
            [each.name, each.type, list(each.shape)] for part in (header, *more_parts) for each in part.tensors()
        ]
        return cls({"metadata": kept, "tensors": tensors}, name, extra_bytes)

    @classmethod
    def from_counts(
        cls,
        n_params: int,
        n_active_params: int | None = None,
        *,
        name: str = "the model",
        n_ctx_train: int = 32768,
        extra_bytes: int = 0,
    ) -> Self:
        """For when no settings can be read. Whether the model can be run is then unknown."""
        total = integer("n_params", n_params, LEAST_PARAMS, MOST_PARAMS)
        active = total if n_active_params is None else integer("n_active_params", n_active_params, LEAST_PARAMS, total)
        config = config_of_size(total, active, integer("n_ctx_train", n_ctx_train, 1))
        description = cls({"config": config}, name, extra_bytes, estimated=True)
        description.n_params, description.n_active_params = total, active
        return description

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        try:
            if saved["version"] != FORMAT_VERSION:
                raise ModelFormatError(f"a description of version {saved['version']!r} cannot be read")
            description = cls(saved["facts"], str(saved["name"]), saved["extra_bytes"], estimated=saved["estimated"])
            description.n_params, description.n_active_params = int(saved["n_params"]), int(saved["n_active_params"])
            description.stored_quant = str(saved["stored_quant"])
        except ModelFormatError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise ModelFormatError(f"this is not a description of a model: {error!r}") from error
        return description

    def to_json(self) -> dict[str, Any]:
        own = "name", "estimated", "extra_bytes", "n_params", "n_active_params", "stored_quant"
        return {"version": FORMAT_VERSION, **{key: getattr(self, key) for key in own}, "facts": self._facts}

    def quant_for(self, quant: str | None) -> str:
        """The name of what a model that is asked for in this mix is planned as."""
        if quant is None or usual_name(quant) in ("STORED", usual_name(self.stored_quant)):
            return self.stored_quant
        if usual_name(quant) not in file_types():
            raise ValueError(f"there is no mix {quant!r}; these are: {', '.join(sorted(file_types()))}")
        return PACKED_QUANT if self._is_packed else usual_name(quant)

    def file_bytes(self, quant: str | None = None) -> int:
        """With `extra_bytes`. The tensors' share is exact, and the header's is not."""
        with self.outline(quant) as (_, size):
            return size

    @contextmanager
    def outline(self, quant: str | None) -> Iterator[tuple[Outline, int]]:
        """The engine's view of the model in a mix, and the size of its files."""
        mix = self.quant_for(quant)
        is_stored = mix == self.stored_quant and not self._is_packed
        with self._lock:
            tensor_bytes = self._outline.set_mix(None if is_stored else file_types()[mix])
            yield self._outline, tensor_bytes + self.n_vocab * _HEADER_BYTES_PER_TOKEN + self.extra_bytes

    def __repr__(self) -> str:
        return f"<llama.fit.Description of {self.name!r}, with {self.n_params:,} parameters>"


def _header_of(facts: Mapping[str, Any]) -> Header:
    header = Header()
    for key, value in facts["metadata"].items():
        is_text = isinstance(value, str) or (isinstance(value, list) and all(isinstance(item, str) for item in value))
        header.set(key, value if is_text else np.array(value)[()])
    for name, type_name, shape in facts["tensors"]:
        header.add_tensor(name, type_name, shape)
    return header


def _quant_of(facts: Mapping[str, Any]) -> str:
    stated = facts["metadata"].get("general.file_type")
    name = next((name for name, number in file_types().items() if number == stated), "stored")
    # A tool that quantizes may leave its source's type in the header.
    is_stale = name in UNQUANTIZED and any(kind not in UNQUANTIZED for _, kind, _ in facts["tensors"])
    return "stored" if is_stale else name
