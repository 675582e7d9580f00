"""Stages of a Ray Data pipeline that generate or embed, with a model in each of a pool of actors."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from typing import Any, Literal, TypedDict, Unpack

from llama._arguments import INT32_MAX, integer
from llama._local_ray import start_local_ray
from llama.convert.source import anchored
from llama.engine import Engine, Stream
from llama.errors import ContextFullError, FileAccessError
from llama.generation.results import Completion, join_chunks
from llama.model import Model
from llama.sampler import Sampler

try:
    import pyarrow as pa
    import ray
    from ray._private.utils import read_ray_address
    from ray.data import ActorPoolStrategy, Dataset
except ModuleNotFoundError as error:
    raise ModuleNotFoundError('llama.ray_data needs Ray: in a clone, pip install ".[ray]"', name=error.name) from None

__all__ = ["chat", "embed", "generate", "init"]

Source = str | os.PathLike[str]
Options = Mapping[str, Any] | None
OnError = Literal["raise", "record"]

_ROW_FAULTS = ValueError, TypeError, ContextFullError, FileAccessError
_COMPLETION = {
    "generated_text": pa.string(),
    "finish_reason": pa.string(),
    "prompt_tokens": pa.int64(),
    "completion_tokens": pa.int64(),
}
_TOOL_CALL = pa.struct({"id": pa.string(), "name": pa.string(), "arguments": pa.string()})
_REPLY = _COMPLETION | {"reasoning": pa.string(), "tool_calls": pa.list_(_TOOL_CALL)}


class StageOptions(TypedDict, total=False):
    replicas: int
    """How many actors, each with a copy of the model. [1]"""
    n_threads: int
    """The threads of each, for which it reserves as many of Ray's CPUs. [1]"""
    batch_size: int
    """The rows that an actor takes at once. [64]"""
    on_error: OnError
    """Whether a row that the model cannot take ends the job, or gets nulls and its cause in `error`. ["raise"]"""
    model_options: Options
    """For `Model`."""
    ray_options: Options
    """For `Dataset.map_batches`, such as `num_gpus` or `resources`."""


def init(address: str | None = None, **options: Any) -> None:
    """As `ray.init`, but a Ray that it starts keeps to this machine, as the server's does.

    Call it before making a dataset, or Ray starts by itself, with its own defaults. Once Ray is up, it does nothing.
    """
    if ray.is_initialized():
        return
    if address in {None, "auto"}:
        address = os.environ.get("RAY_ADDRESS") or address or read_ray_address(options.get("_temp_dir"))
    if address in {None, "", "local"}:
        start_local_ray(**options)
    else:
        ray.init(address, **options)


def generate(
    dataset: Dataset,
    model: Source,
    column: str = "prompt",
    *,
    sampler: Options = None,
    options: Options = None,
    engine_options: Options = None,
    **stage: Unpack[StageOptions],
) -> Dataset:
    """Continues a column of texts or token ids.

    It adds the columns generated_text, finish_reason, prompt_tokens and completion_tokens.

    Args:
        model: Whatever `Model` takes. A path must exist on every node.
        sampler: The keywords of `Sampler`.
        options: Those of `Engine.generate`, such as `max_tokens` and `stop`.
        engine_options: Those of `Engine`.
    """
    return _add_stage(dataset, Generate, model, column, stage, sampler, options, engine_options)


def chat(
    dataset: Dataset,
    model: Source,
    column: str = "messages",
    *,
    sampler: Options = None,
    options: Options = None,
    engine_options: Options = None,
    **stage: Unpack[StageOptions],
) -> Dataset:
    """As generate(), for a column of conversations or of users' texts. It adds reasoning and tool_calls too."""
    return _add_stage(dataset, Chat, model, column, stage, sampler, options, engine_options)


def embed(
    dataset: Dataset, model: Source, column: str = "text", *, options: Options = None, **stage: Unpack[StageOptions]
) -> Dataset:
    """Adds the column embedding. `options` are the keywords of `Model.embed`."""
    return _add_stage(dataset, Embed, model, column, stage, options)


def _add_stage(
    dataset: Dataset, actor: type[_Stage], model: Source, column: str, stage: StageOptions, *own: Options
) -> Dataset:
    if unknown := stage.keys() - StageOptions.__optional_keys__:
        raise TypeError(f"a stage has no option {min(unknown)!r}: the model's go in options={{...}} or sampler={{...}}")
    if (on_error := stage.get("on_error", "raise")) not in {"raise", "record"}:
        raise ValueError(f"on_error must be 'raise' or 'record', not {on_error!r}")
    n_threads = integer("n_threads", stage.get("n_threads", 1), 1)
    loading: dict[str, Any] = {
        "progress": False,
        "mmproj": None if actor is Chat else False,
        **(stage.get("model_options") or {}),
    }
    loading["mmproj"] = loading["mmproj"] and anchored(loading["mmproj"])  # An actor starts in another folder.
    load = partial(Model, anchored(model), **loading)
    init()  # Some datasets are made without Ray.
    return dataset.map_batches(
        actor,
        batch_format="pyarrow",
        batch_size=integer("batch_size", stage.get("batch_size", 64), 1),
        compute=ActorPoolStrategy(size=integer("replicas", stage.get("replicas", 1), 1)),
        fn_constructor_args=(load, column, on_error, n_threads, *(dict(each or {}) for each in own)),
        **{"num_cpus": n_threads, **(stage.get("ray_options") or {})},
    )


class _Stage(ABC):
    added: Mapping[str, pa.DataType]
    """Stated, so that all blocks have one schema, whichever of their values are null."""

    def __init__(self, column: str, on_error: OnError) -> None:
        self._column, self._on_error = column, on_error

    def __call__(self, batch: pa.Table) -> pa.Table:
        added = {**self.added, "error": pa.string()} if self._on_error == "record" else self.added
        if self._column not in batch.column_names:
            raise ValueError(f"there is no column {self._column!r}, only {', '.join(batch.column_names)}")
        if taken := added.keys() & set(batch.column_names):
            raise ValueError(f"there is a column {min(taken)!r} already: rename or drop it")
        values = batch[self._column].to_pylist()
        rows: list[dict[str, Any]] = [{} for _ in values]
        self._fill(values, rows)
        for name, kind in added.items():
            batch = batch.append_column(name, pa.array([row.get(name) for row in rows], kind))
        return batch

    @abstractmethod
    def _fill(self, values: list[Any], rows: list[dict[str, Any]]) -> None:
        """Gives each row the added columns for its value."""

    @contextmanager
    def _attempt(self, value: object, row: dict[str, Any]) -> Iterator[None]:
        try:
            yield
        except _ROW_FAULTS as error:
            if self._on_error == "raise":
                raise ValueError(f"{error}, in the row whose {self._column} is {value!r:.80}") from error
            row["error"] = str(error)


class Generate(_Stage):
    added = _COMPLETION

    def __init__(
        self,
        load: partial[Model],
        column: str,
        on_error: OnError,
        n_threads: int,
        sampler: dict[str, Any],
        options: dict[str, Any],
        engine_options: dict[str, Any],
    ) -> None:
        super().__init__(column, on_error)
        model = load()
        self._sampler, self._options = Sampler(model, **sampler), options
        self._engine = Engine(model, n_threads=n_threads, max_queued=INT32_MAX, **engine_options)
        self._start("a").close()  # A wrong option is the job's fault, and not to be recorded as every row's.

    def _start(self, value: Any) -> Stream:
        return self._engine.stream(value, self._sampler, **self._options)

    def _fill(self, values: list[Any], rows: list[dict[str, Any]]) -> None:
        started = []
        for value, row in zip(values, rows, strict=True):
            with self._attempt(value, row):
                started.append((value, row, self._start(value)))
        for value, row, stream in started:
            with self._attempt(value, row):
                row.update(_columns(join_chunks(stream)))


class Chat(Generate):
    added = _REPLY

    def _start(self, value: Any) -> Stream:
        messages = [{"role": "user", "content": value}] if isinstance(value, str) else _without_nulls(value)
        return self._engine.stream_chat(messages, self._sampler, **self._options)


class Embed(_Stage):
    def __init__(
        self, load: partial[Model], column: str, on_error: OnError, n_threads: int, options: dict[str, Any]
    ) -> None:
        super().__init__(column, on_error)
        self._model, self._options = load(), {"n_threads": n_threads, **options}
        self.added = {"embedding": pa.list_(pa.float32(), self._embed(["a"]).shape[1])}

    def _embed(self, texts: list[Any]) -> Any:
        return self._model.embed(texts, **self._options)

    def _fill(self, values: list[Any], rows: list[dict[str, Any]]) -> None:
        try:
            for row, vector in zip(rows, self._embed(values), strict=True):
                row["embedding"] = vector
        except _ROW_FAULTS:
            for value, row in zip(values, rows, strict=True):
                with self._attempt(value, row):
                    row["embedding"] = self._embed([value])[0]


def _columns(done: Completion) -> dict[str, Any]:
    return {
        "generated_text": done.text,
        "finish_reason": done.finish_reason,
        "prompt_tokens": done.usage.prompt_tokens,
        "completion_tokens": done.usage.completion_tokens,
        "reasoning": done.reasoning,
        "tool_calls": [asdict(call) for call in done.tool_calls],
    }


def _without_nulls(value: Any) -> Any:
    """Arrow gives each message, and each part of one, every key that any has."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value
