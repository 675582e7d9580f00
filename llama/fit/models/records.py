"""What is known of models and their scores, in the form that the caches and the bundled catalogue share."""

import re
from dataclasses import dataclass, field
from typing import Any, Self

from llama.convert.source import REPO_ID
from llama.fit.models.names import key_of

MAX_PARAMS = 10**14
MAX_TEXT = 1000

Scores = dict[str, dict[str, float]]
"""For each measure ("general", "coding", "math", "vision", "gpqa"), each model's figure, in the board's own unit."""


def is_repo(name: object) -> bool:
    return isinstance(name, str) and REPO_ID.fullmatch(name) is not None


def is_line(text: object) -> bool:
    """Whether it is safe to show."""
    return isinstance(text, str) and len(text) <= MAX_TEXT and text.isprintable()


def is_count(value: object) -> bool:
    return type(value) is int and 0 < value < MAX_PARAMS


def is_figure(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e9


def _require(*conditions: bool) -> None:
    if not all(conditions):
        raise ValueError("a field has the wrong kind of value")


@dataclass(frozen=True)
class Family:
    """One model, in all the forms that it is published in."""

    repo: str
    """Its maker's repository or, failing that, its most downloaded one."""
    n_params: int
    n_active_params: int | None = None
    model_type: str | None = None
    architecture: str | None = None
    """As its GGUF files state it."""
    n_ctx_train: int | None = None
    config: dict[str, Any] | None = None
    has_checkpoint: bool = True
    gated: bool = False
    sees: bool = False
    base: str | None = None
    """The repository that it was trained from."""
    quants: dict[str, str] = field(default_factory=dict)
    """For each published quantization, the repository that has it."""
    claimed_gpqa: float | None = None
    """From its own card, in percent."""
    sources: dict[str, str] = field(default_factory=dict)
    """Where its "facts", "config" and "quants" were read."""

    def __post_init__(self) -> None:
        _require(
            is_repo(self.repo),
            is_count(self.n_params),
            all(count is None or is_count(count) for count in (self.n_active_params, self.n_ctx_train)),
            all(text is None or is_line(text) for text in (self.model_type, self.architecture, self.base)),
            isinstance(self.config, dict | None),
            all(map(is_repo, self.quants.values())),
            self.claimed_gpqa is None or is_figure(self.claimed_gpqa),
            all(map(is_line, self.sources.values())),
        )

    @property
    def name(self) -> str:
        return re.sub(r"[-_.]gguf$", "", self.repo.partition("/")[2], flags=re.IGNORECASE)

    @property
    def key(self) -> str:
        return key_of(self.repo)


@dataclass(frozen=True)
class Table:
    """One leaderboard's figures."""

    source: str
    scores: Scores

    def __post_init__(self) -> None:
        entries = [entry for column in self.scores.values() for entry in column.items()]
        _require(is_line(self.source), all(is_line(name) and is_figure(figure) for name, figure in entries))

    @classmethod
    def of_rows(cls, source: str, rows: list[tuple[str, dict[str, Any]]]) -> Self:
        """Leaves out what is not a name or a figure. A model that is listed in several modes counts by its best."""
        scores: Scores = {}
        for name, figures in rows:
            for measure, figure in figures.items():
                if is_line(name) and is_figure(figure):
                    column = scores.setdefault(measure, {})
                    column[name] = max(round(figure, 2), column.get(name, 0))
        if not scores:
            raise ValueError("it has no scores where they used to be, so its layout may have changed")
        return cls(source, scores)
