"""Carries out the recipes of llama_layout_tensor, which say how a checkpoint's tensors become a GGUF file's."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from llama._native.gguf import LayoutTensor
from llama.convert.files import quote
from llama.convert.packed import MXFP4, MXFP4_WEIGHTS
from llama.convert.weights import StoredTensor
from llama.errors import ModelFormatError

PIECE_WEIGHTS = 2**18  # small enough to stay in the processor's cache from reading to encoding

Values = NDArray[np.float32]
Piece = Callable[[], Values]


def _pair_rotary(values: Values, group_rows: int) -> Values:
    return values.reshape(-1, 2, group_rows // 2, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)


def _slice(values: Values, axis: int, *bounds: int) -> Values:
    return values[(slice(None),) * axis + (slice(*bounds),)]


STEPS: dict[str, Callable[..., Any]] = {
    "add": lambda values, number: values + np.float32(number),
    "multiply": lambda values, number: values * np.float32(number),
    "exp": np.exp,
    "pair_rotary": _pair_rotary,
    "half": lambda values, which: np.split(values, 2)[which],
    "reshape": lambda values, *shape: values.reshape(shape),
    "transpose": lambda values, *axes: values.transpose(axes or None),
    "columns": lambda values, count: values if values.shape[-1] == count else values.T,
    "slice": _slice,
    "take": lambda values, axis, *indices: values.take(indices, axis),
    "values": lambda _, *numbers: np.array(numbers, np.float32),
}
# These keep the shape and work on any whole groups of rows, so a tensor need not be read whole.
LOCAL_STEPS = {"add", "multiply", "exp", "pair_rotary"}


@dataclass(frozen=True)
class Recipe:
    stem: str  # empty for a tensor that is computed
    each: bool
    steps: tuple[tuple[str, tuple[float, ...]], ...]
    parts: int = 0  # if a '*' counts through stretches of a matrix's rows, and not through experts

    @classmethod
    def parse(cls, text: str) -> Self:
        stem, *steps = (part.strip() for part in text.split(";"))
        calls = [step.split() for step in steps if step != "each"]
        parts = int(calls.pop(0)[1]) if calls and calls[0][0] == "parts" else 0
        return cls(stem, "each" in steps, tuple((name, tuple(map(_number, words))) for name, *words in calls), parts)

    def source_names(self, role: LayoutTensor, present: Callable[[str], bool]) -> list[str]:
        """The checkpoint's tensors that it needs, in the spelling that is present, or else the usual one."""
        if not self.stem:
            return []
        count = (self.parts or role.shape[-1]) if "*" in self.stem else 1
        stems = [self.stem.replace("*", str(i)) for i in range(count)]
        usual, bare = (".bias", "_bias") if role.name.endswith(".bias") else (".weight", "")
        return [stem + (bare if present(stem + bare) else usual) for stem in stems]

    @property
    def is_local(self) -> bool:
        return not self.each and all(name in LOCAL_STEPS for name, _ in self.steps)

    @property
    def only_moves(self) -> bool:
        """Whether it changes no value."""
        return all(name not in ("add", "multiply", "exp") for name, _ in self.steps)

    def check(self, role: LayoutTensor, sources: Sequence[StoredTensor], label: str) -> None:
        """Finds a wrong shape before anything is written, as far as that takes no arithmetic."""
        for source in sources:
            shape = (*source.shape[:1], role.shape[0]) if self.parts else self._source_shape(role)
            if self.is_local and _without_ones(source.shape) != _without_ones(shape):
                raise _misshapen(source, label, f"config.json implies {list(shape)}")
            if self.each and source.shape[:1] != role.shape[-1:]:
                raise _misshapen(source, label, f"config.json implies {role.shape[-1]} experts")
        if self.parts and (rows := sum(source.count for source in sources) // role.shape[0]) != role.shape[1]:
            raise _misshapen(sources[-1], label, f"its parts then have {rows} rows, and not {role.shape[1]}")

    def pieces(self, role: LayoutTensor, sources: Sequence[StoredTensor], label: str) -> Iterator[Piece]:
        """Calls that give the values, in order and in whole rows. They may run on any thread."""
        if not sources:
            yield partial(self.apply, np.empty(0, np.float32))
        for source in sources:
            if self.is_local:
                width = role.shape[0] if len(role.shape) > 1 else 1
                rows = math.lcm(*(int(args[0]) for name, args in self.steps if name == "pair_rotary"))
                for start, count in split(source.count, width * rows):
                    yield partial(self._read_rows, source, start, count, width)
            else:
                for index in range(source.shape[0] if self.each else 1):
                    yield partial(self._read_whole, role, source, index, label)

    def makes(self, role: LayoutTensor, shape: Sequence[int]) -> bool:
        """Whether that is the shape that the steps should leave, each time that they are applied."""
        return _without_ones(shape) == _without_ones(self._source_shape(role)[self.each :])

    def _source_shape(self, role: LayoutTensor) -> tuple[int, ...]:
        return role.shape[-2::-1] if "*" in self.stem else role.shape[::-1]

    def apply(self, values: Values) -> Values:
        for name, arguments in self.steps:
            values = STEPS[name](values, *arguments)
        return values

    def _read_rows(self, source: StoredTensor, start: int, count: int, width: int) -> Values:
        return self.apply(source.read(start, count).reshape(-1, width)).ravel()

    def _read_whole(self, role: LayoutTensor, source: StoredTensor, index: int, label: str) -> Values:
        shape = source.shape[self.each :]
        unit = MXFP4_WEIGHTS if source.dtype == MXFP4 else 1  # the weights in an element
        values = source.read(index * math.prod(shape), math.prod(shape))
        try:
            values = self.apply(values.reshape(*shape[:-1], -1))
        except (ValueError, IndexError) as error:
            raise _misshapen(source, label, "config.json implies another") from error
        if not self.makes(role, (*values.shape[:-1], values.shape[-1] * unit)):
            raise _misshapen(source, label, "config.json implies another")
        return values.ravel()


def split(count: int, unit: int) -> Iterator[tuple[int, int]]:
    """The starts and lengths of pieces that are whole units."""
    step = max(PIECE_WEIGHTS // unit, 1) * unit
    for start in range(0, count, step):
        yield start, min(step, count - start)


def _number(word: str) -> float:
    return int(word) if word.lstrip("-").isdigit() else float(word)


def _without_ones(shape: Sequence[int]) -> list[int]:
    return [extent for extent in shape if extent != 1]


def _misshapen(source: StoredTensor, label: str, but: str) -> ModelFormatError:
    return ModelFormatError(
        f"the tensor {quote(source.name)} of '{label}' has the shape {quote(list(source.shape))}, but {but}"
    )
