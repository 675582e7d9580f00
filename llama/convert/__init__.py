"""Finds, downloads and converts models."""

from llama.convert.resolve import convert, resolve_model

__all__ = ["convert", "resolve_model"]
