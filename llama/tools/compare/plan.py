"""What a comparison's file asks for."""

import base64
import inspect
import json
import os
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from llama.context import Context
from llama.convert.files import expand_home
from llama.model import Model
from llama.speculation import Speculation
from llama.tools.compare.tables import Table, read_bytes, read_text
from llama.tools.load import Endpoint, Workload

VERSION = 1
MAX_ROUNDS = 1000
MAX_ENTRIES = 64
"""Of configurations, of tests, and of a test's images."""
MAX_WORDS = 1_000_000
MAX_INPUT_BYTES = 16 << 20

_IMAGE_TYPES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".webp": "webp", ".gif": "gif"}
_SERVER_KEYS = "url", "model", "api_key_env", "body", "ignore_eos", "timeout", "command"


@dataclass(frozen=True)
class Test:
    """One message from a user, and the length of the reply."""

    name: str
    prompt: str
    max_tokens: int
    images: list[str] = field(default_factory=list)
    """As data URLs."""

    @property
    def messages(self) -> list[dict[str, Any]]:
        images = [{"type": "image_url", "image_url": {"url": url}} for url in self.images]
        content = [{"type": "text", "text": self.prompt}, *images] if images else self.prompt
        return [{"role": "user", "content": content}]


@dataclass(frozen=True)
class EngineConfig:
    name: str
    model: str
    settings: dict[str, Any]
    """Keywords of `Model` and `Context`. A `speculation` may be a dict of `Speculation`'s, with a `model`."""


@dataclass(frozen=True, kw_only=True)
class ServerConfig:
    name: str
    endpoint: Endpoint
    model: str | None
    body: dict[str, Any]
    timeout: int
    command: list[str]
    """If there is one, the server runs only during its turns."""
    folder: Path


Config = EngineConfig | ServerConfig


@dataclass(frozen=True, kw_only=True)
class Plan:
    configs: list[Config]
    """The others are held against the first."""
    tests: list[Test]
    rounds: int
    seed: int
    probes: bool


def keywords_of(kind: Callable[..., object]) -> list[str]:
    """Those that have a default and bear on speed."""
    parameters = inspect.signature(kind).parameters.values()
    return [p.name for p in parameters if p.default is not p.empty and p.name not in {"vocab_only", "progress"}]


def read_plan(path: str | os.PathLike[str], model: str | None = None) -> Plan:
    """`model` takes the place of the one under [defaults]."""
    try:
        return _plan(Table.read(expand_home(path)), model)
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None


def _plan(file: Table, model: str | None) -> Plan:
    if (version := file.count("version", VERSION, 1)) > VERSION:
        raise ValueError(f"it is of version {version}, and this release reads up to {VERSION}: upgrade llama-engine")
    file.allow(["version", "rounds", "seed", "probes", "defaults", "tests", "configs"])
    defaults = _engine_settings(file.table("defaults")) | ({} if model is None else {"model": model})
    configs = [
        _server(name, table) if "url" in table.values else _engine(name, defaults | _engine_settings(table))
        for name, table in file.named_tables("configs", MAX_ENTRIES)
    ]
    if not configs:
        raise ValueError("there is nothing to compare: add tables such as [configs.NAME]")
    tests = [_test(name, table) for name, table in file.named_tables("tests", MAX_ENTRIES)]
    return Plan(
        configs=configs,
        tests=tests or [_test("words", Table({}, file.folder))],
        rounds=file.count("rounds", 6, 2, MAX_ROUNDS),
        seed=file.count("seed", random.randrange(2**31), 0),
        probes=file.get("probes", bool, True),
    )


def _test(name: str, table: Table) -> Test:
    sources = "prompt", "prompt_file", "words"
    table.allow([*sources, "max_tokens", "images"])
    if len(table.values.keys() & sources) > 1:
        raise ValueError(f"tests.{name} takes only one of {', '.join(sources)}")
    if (file := table.get("prompt_file", str)) is not None:
        prompt = table.file("prompt_file", file, read_text, MAX_INPUT_BYTES)
    elif (prompt := table.get("prompt", str)) is None:
        prompt = Workload(prompt_words=table.count("words", 512, 1, MAX_WORDS)).question()["content"]
    if not prompt and not table.strings("images"):
        raise ValueError(f"tests.{name} has an empty prompt")
    if len(images := table.strings("images")) > MAX_ENTRIES:
        raise ValueError(f"tests.{name} has {len(images)} images, and the limit is {MAX_ENTRIES}")
    return Test(name, prompt, table.count("max_tokens", 128, 1), [_data_url(table, each) for each in images])


def _data_url(table: Table, image: str) -> str:
    if (kind := _IMAGE_TYPES.get(Path(image).suffix.lower())) is None:
        raise ValueError(f"an image's name must end in one of {', '.join(_IMAGE_TYPES)}, unlike '{image}'")
    data = table.file("images", image, read_bytes, MAX_INPUT_BYTES)
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _engine(name: str, settings: dict[str, Any]) -> EngineConfig:
    if "model" not in settings:
        raise ValueError(f"configs.{name} needs a url or a model: name one there, under [defaults], or with -m")
    return EngineConfig(name, settings.pop("model"), settings)


def _engine_settings(table: Table) -> dict[str, Any]:
    keys = ["model", *keywords_of(Model), *keywords_of(Context)]
    for key in _SERVER_KEYS:
        if key in table.values and key not in keys:
            raise ValueError(f"{table.prefix}{key} is only for a configuration that has a url")
    table.allow(keys)
    settings = table.values | _model_in(table)
    if isinstance(projector := settings.get("mmproj"), str):
        settings["mmproj"] = _source(table, projector)
    if isinstance(source := settings.get("speculation"), str) and source not in {"lookup", "head"}:
        raise ValueError(
            f'{table.prefix}speculation must be "lookup", "head" or a table such as {{ model = "small.gguf" }}, '
            f"not {source!r}"
        )
    if isinstance(settings.get("speculation"), dict):
        speculation = table.table("speculation")
        speculation.allow(["model", *keywords_of(Speculation)])
        if {"model", "source"} <= speculation.values.keys():
            raise ValueError(f"{table.prefix}speculation takes a model or a source, not both")
        settings["speculation"] = speculation.values | _model_in(speculation)
    return settings


def _model_in(table: Table) -> dict[str, str]:
    return {} if (name := table.get("model", str)) is None else {"model": _source(table, name)}


def _source(table: Table, name: str) -> str:
    """A name that may be a repository's is taken as a path only if there is such a path."""
    is_path = name.lower().endswith(".gguf") and ":" not in name
    is_path |= any(place and os.path.exists(table.path(place)) for place in (name, name.rpartition(":")[0]))  # noqa: PTH110
    return str(table.path(name)) if is_path else name


def _server(name: str, table: Table) -> ServerConfig:
    table.allow(_SERVER_KEYS, " beside a url")
    variable = table.get("api_key_env", str)
    if variable is not None and variable not in os.environ:
        raise ValueError(f"{table.prefix}api_key_env must name a variable that is set in the environment")
    url, timeout = table.get("url", str), table.count("timeout", 600, 1, 86_400)
    body = ({"ignore_eos": True} if table.get("ignore_eos", bool, True) else {}) | table.get("body", dict, {})
    try:
        endpoint = Endpoint(url, variable and os.environ[variable], timeout)
        json.dumps(body, allow_nan=False)
    except (ValueError, TypeError) as error:
        raise ValueError(f"configs.{name}: {error}") from None
    return ServerConfig(
        name=name,
        endpoint=endpoint,
        model=table.get("model", str),
        body=body,
        timeout=timeout,
        command=table.strings("command"),
        folder=table.folder,
    )
