"""Tells a local path from the name of a repository."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from llama.convert.files import accessing, expand_home
from llama.convert.quants import normal_quant
from llama.errors import LlamaError, ModelNotFoundError

HUB_PREFIX = "hf://"
REPO_ID = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
PAGE = re.compile(
    rf"https://(?:huggingface|hf)\.co/({REPO_ID.pattern})(?:/|/tree/main|/(?:blob|resolve)/main/(.+))?", re.ASCII
)
FILE_SUFFIXES = (".gguf", ".ggml", ".safetensors", ".bin", ".pt", ".pth", ".json")

Name = TypeVar("Name", bound=str | os.PathLike[str])


class Source(NamedTuple):
    place: Path | str  # a path that exists, or a repository's id
    quant: str | None  # in capitals


def parse_source(source: str | os.PathLike[str]) -> Source:
    text = os.fspath(source)
    if not isinstance(text, str):
        raise TypeError(f"a model is named by a str or a path, not by {type(text).__name__}")
    if not text:
        raise ModelNotFoundError("the model's name is empty")
    if page := PAGE.fullmatch(text.partition("?")[0]):
        return Source(page[1], normal_quant(page[2] or "") or None)
    if text.startswith(("http://", "https://")):
        raise ModelNotFoundError(f"cannot load a model from the address {text!r}: name it as org/repo, or download it")
    if text.startswith(HUB_PREFIX):
        repo_id, _, quant = text.removeprefix(HUB_PREFIX).partition(":")
        if not REPO_ID.fullmatch(repo_id):
            raise ModelNotFoundError(f"{text!r} is not of the form {HUB_PREFIX}org/repo")
        return Source(repo_id, normal_quant(quant) or None)

    if path := _existing(text):
        return Source(path, None)
    place, _, quant = text.rpartition(":") if ":" in text else (text, "", "")
    if place and (path := _existing(place)) and path.is_dir():
        return Source(path, normal_quant(quant) or None)

    # Whatever may be a mistyped path is not looked for on the Hub.
    names_a_file = not quant and place.lower().endswith(FILE_SUFFIXES)
    is_bare = isinstance(source, str) and "/" not in text and not names_a_file
    if not isinstance(source, str) or not REPO_ID.fullmatch(place) or names_a_file:
        raise ModelNotFoundError(f"no such file or folder: {text!r}" + " (a repository is ORG/REPO)" * is_bare)
    if (owner := Path(place).parent).is_dir():
        raise ModelNotFoundError(
            f"no such file or folder: {text!r} ('{owner}' is a folder here; for the repository, say {HUB_PREFIX}{text})"
        )
    return Source(place, normal_quant(quant) or None)


def anchored(source: Name) -> Name | str:
    """So that it means the same from any folder. What is not found here may be on another machine, and stays."""
    with suppress(LlamaError):
        place, quant = parse_source(source)
        if isinstance(place, Path):
            return f"{place.absolute()}:{quant}" if quant else str(place.absolute())
    return source


def _existing(text: str) -> Path | None:
    path = expand_home(text)
    with accessing(path):
        return path if path.exists() else None
