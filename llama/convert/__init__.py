"""Finds, downloads and converts models."""

from llama.convert.adapters import convert_adapter
from llama.convert.resolve import convert, resolve_model

__all__ = ["convert", "convert_adapter", "resolve_model"]
