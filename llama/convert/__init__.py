"""Finds, downloads and converts models."""

from llama.convert.adapters import convert_adapter
from llama.convert.projector_files import find_projector, named_projector
from llama.convert.resolve import convert, resolve_model

__all__ = ["convert", "convert_adapter", "find_projector", "named_projector", "resolve_model"]
