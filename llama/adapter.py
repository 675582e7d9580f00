"""LoRA adapters."""

import os
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from llama._arguments import flag, real
from llama._native.adapter import AdapterHandle
from llama._owner import Owner
from llama.errors import ModelFormatError
from llama.model import Model, handle_of


class Adapter(Owner[AdapterHandle]):
    """A LoRA adapter, loaded for one model. It changes nothing until a context is given it.

    Args:
        model: The base. It may be quantized.
        source: A GGUF adapter, a PEFT folder, or "org/repo".
        progress: Show the progress of a download on stderr.
    """

    def __init__(self, model: Model, source: str | os.PathLike[str], *, progress: bool = True) -> None:
        from llama.convert.adapters import adapter_file

        handle = handle_of(model)
        self._source = os.fsdecode(source)
        if "\0" in self._source:
            raise ValueError("the adapter's name holds a NUL character")
        with adapter_file(source, model.path, progress=flag("progress", progress)) as (path, label):
            try:
                self._reference = AdapterHandle(handle, os.fsencode(path))
            except ModelFormatError as error:  # A conversion's own path would mean nothing to the user.
                raise type(error)(str(error).replace(str(path), label)) from None

    def __repr__(self) -> str:
        return f"<llama.Adapter {self._source!r}{', closed' if self.closed else ''}>"


Adapters: TypeAlias = Adapter | Iterable[Adapter] | Mapping[Adapter, float] | None


def scaled_handles(adapters: Adapters) -> list[tuple[AdapterHandle, float]]:
    if isinstance(adapters, (str, os.PathLike)):
        raise TypeError("an adapter must be loaded first, as llama.Adapter(model, source)")
    listed = [] if adapters is None else [adapters] if isinstance(adapters, Adapter) else adapters
    scaled = []
    for adapter, scale in listed.items() if isinstance(listed, Mapping) else ((item, 1.0) for item in listed):
        if not isinstance(adapter, Adapter):
            raise TypeError(f"an adapter must be a llama.Adapter, not {type(adapter).__name__}")
        scaled.append((adapter._handle, real("an adapter's scale", scale)))
    return scaled
