"""A compiled constraint, and the recent ones of each model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from llama._forks import Lock
from llama._native.constraints import grammar_stage, mask_stage
from llama._native.model import ModelHandle
from llama._native.sampler import SamplerHandle
from llama.constraints import gbnf
from llama.constraints.guidance import Matcher, lark_regex
from llama.constraints.schema import lark_json
from llama.errors import GrammarError

_N_KEPT = 8  # Agents send the same few grammars again and again.

_recent: WeakKeyDictionary[ModelHandle, dict[tuple[str, str], SamplerHandle]] = WeakKeyDictionary()
_recent_lock = Lock()


@dataclass(frozen=True, eq=False)
class Constraint:
    """It never changes, so threads may share one."""

    _model: ModelHandle
    _stage: SamplerHandle
    lark: str | None = field(default=None, kw_only=True)
    """For a schema or a regex: the body of a Lark rule, by which it can be part of a larger grammar."""
    _gbnf: str | None = field(default=None, kw_only=True)

    @classmethod
    def from_options(
        cls, model: ModelHandle, *, grammar: object = None, regex: object = None, json_schema: object = None
    ) -> Constraint:
        if sum(option is not None for option in (grammar, regex, json_schema)) != 1:
            raise ValueError("give only one of grammar, regex and json_schema")
        if grammar is not None:
            text = gbnf.checked(_text("grammar", grammar))
            return cls(model, _gbnf_stage(model, text, "root"), _gbnf=text)
        body = lark_json(json_schema) if regex is None else lark_regex(_text("regex", regex))
        return cls(model, _lark_stage(model, f"start: {body}"), lark=body)

    @classmethod
    def from_lark(cls, model: ModelHandle, text: str) -> Constraint:
        """From a grammar in llguidance's Lark, where `<[id]>` is a control token."""
        return cls(model, _lark_stage(model, text))

    def after(self, marker: str | int, *, required: bool = True, spaces: int = 0) -> Constraint:
        """For GBNF: anything through the first `marker`, which is a text or a token, and some whitespace, then this.

        Unless the marker is `required`, the output may also end before it.
        """
        if self._gbnf is None:
            raise TypeError("only GBNF is delayed this way: put the others' Lark in a larger grammar")
        return Constraint(self._model, _gbnf_stage(self._model, *gbnf.delayed(self._gbnf, marker, required, spaces)))

    def stage(self) -> SamplerHandle:
        """A chain that has accepted nothing. It is shared, so it is only to be cloned."""
        return self._stage


def _text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise GrammarError(f"the {name} has a lone surrogate at index {error.start}") from None
    return value


def _gbnf_stage(model: ModelHandle, text: str, root: str) -> SamplerHandle:
    return _kept(model, (root, text), lambda: grammar_stage(model, text.encode(), root.encode()))


def _lark_stage(model: ModelHandle, text: str) -> SamplerHandle:
    return _kept(model, ("", text), lambda: mask_stage(model.n_vocab, Matcher.of(model, text)))


def _kept(model: ModelHandle, key: tuple[str, str], make: Callable[[], SamplerHandle]) -> SamplerHandle:
    with _recent_lock:
        stages = _recent.setdefault(model, {})
        stage = stages.get(key)
    if stage is None:
        stage = make()
    with _recent_lock:
        stages.pop(key, None)
        stages[key] = stage
        if len(stages) > _N_KEPT:
            del stages[next(iter(stages))]
    return stage
