"""One score for each family from all the leaderboards, and the evidence for it. docs/which.md has the rules."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal, get_args

import numpy as np

from llama.fit.models import names
from llama.fit.models.boards import BOARDS, REFERENCE
from llama.fit.models.records import Family, Table

Profile = Literal["general", "coding", "vision", "math"]
Evidence = Literal["direct", "variant", "base", "interpolated", "self-reported", "none"]
EVIDENCE: tuple[Evidence, ...] = get_args(Evidence)

TRUST: dict[Evidence, float] = dict(zip(EVIDENCE, (1, 0.9, 0.8, 0.75, 0.6, 0.5), strict=True))
PROFILE_WEIGHT = 3
MIN_ANCHORS = 5
MAX_SIZE_RATIO = 2
FROZEN_ONLY = 0.85
PER_GENERATION, OLDEST = 0.97, 0.85


@dataclass(frozen=True)
class Figure:
    board: str
    measure: str
    listed_as: str
    value: float
    """As published."""
    points: float
    """On the common scale."""
    source: str


@dataclass(frozen=True)
class Quality:
    points: float
    evidence: Evidence
    figures: tuple[Figure, ...] = ()
    relatives: tuple[str, ...] = ()
    """The models that the points come from, if they are not its own."""
    age: float = 1
    """The factor for newer generations, and for having only frozen leaderboards' figures."""

    @property
    def trust(self) -> float:
        return TRUST[self.evidence]

    @property
    def value(self) -> float:
        return self.points * self.trust * self.age


def best_by_key(column: Mapping[str, float]) -> dict[str, tuple[str, float]]:
    return {names.key_of(name): (name, value) for name, value in sorted(column.items(), key=lambda row: row[1])}


def link(pairs: Sequence[tuple[float, float]], *, extrapolates: bool) -> Callable[[float], float] | None:
    """From one scale to another, given some models' figures on both: the nth best on one maps to the nth best.

    So nothing depends on a board's unit, which changes with its questions.
    """
    if len({value for value, _ in pairs}) < MIN_ANCHORS:
        return None
    tied = defaultdict(list)
    for value, target in zip(*map(sorted, zip(*pairs, strict=True)), strict=True):
        tied[value].append(target)
    values, targets = np.array(list(tied)), np.array(list(map(fmean, tied.values())))
    slope = float((targets[-1] - targets[0]) / (values[-1] - values[0]))

    def convert(value: float) -> float:
        beyond = min(value - values[0], 0) + max(value - values[-1], 0) * extrapolates
        return max(0.0, float(np.interp(value, values, targets) + slope * beyond))

    return convert


class Judge:
    """Scores families for one profile, on the scale of the reference's general figures."""

    def __init__(
        self, families: Sequence[Family], tables: Mapping[str, Table], reference: Table, profile: Profile
    ) -> None:
        self._anchors = best_by_key(reference.scores["general"])
        self._figures: dict[str, list[Figure]] = defaultdict(list)
        # The reference comes last, for the models that its board has dropped since.
        for board, table in (*tables.items(), (REFERENCE, reference)):
            for measure in dict.fromkeys(["general", profile]):
                self._add_column(board, table, measure)
        self._from_gpqa = self._link(best_by_key(reference.scores.get("gpqa", {})), extrapolates=False)

        self._editions = defaultdict(list)
        for key, figures in self._figures.items():
            self._editions[names.stem_of(figures[0].listed_as)].append(key)
        self._families = {family.key: family for family in families}
        self._measured = [(family, own) for key, family in self._families.items() if (own := self._own(key))]
        self._series = defaultdict(list)
        for family, own in self._measured:
            self._series[_series(family)].append((family, own))
        self._versions = defaultdict(set)
        for line, version in filter(None, (names.generation_of(family.repo) for family, _ in self._measured)):
            self._versions[line].add(version)

    def quality(self, family: Family) -> Quality:
        found = (
            self._own(family.key)
            or self._of_edition(family)
            or self._of_base(family)
            or self._interpolated(family)
            or self._claimed(family)
            or Quality(min(self._peers(family), default=0), "none")
        )
        return replace(found, age=found.age * self._recency(family))

    def _link(self, column: Mapping[str, tuple[str, float]], *, extrapolates: bool) -> Callable[[float], float] | None:
        pairs = [(value, self._anchors[key][1]) for key, (_, value) in column.items() if key in self._anchors]
        return link(pairs, extrapolates=extrapolates)

    def _add_column(self, board: str, table: Table, measure: str) -> None:
        column = best_by_key(table.scores.get(measure, {}))
        # The top of a frozen board is held by models that were tuned to it.
        if convert := self._link(column, extrapolates=not BOARDS[board].is_frozen):
            for key, (name, value) in column.items():
                if not any((each.board, each.measure) == (board, measure) for each in self._figures[key]):
                    self._figures[key].append(Figure(board, measure, name, value, convert(value), table.source))

    def _own(self, key: str) -> Quality | None:
        if not (figures := self._figures.get(key)) or (key in self._families and _belies_name(self._families[key])):
            return None
        weights = [BOARDS[each.board].weight * (1 if each.measure == "general" else PROFILE_WEIGHT) for each in figures]
        age = FROZEN_ONLY if all(BOARDS[each.board].is_frozen for each in figures) else 1
        return Quality(fmean([each.points for each in figures], weights), "direct", tuple(figures), age=age)

    def _inherit(self, family: Family, keys: Iterable[str], evidence: Evidence) -> Quality | None:
        """The lowest score among those relatives that are known to be of a like size."""
        scores = [own for key in keys if (own := self._own(key)) and _is_alike(family, self._size(key))]
        if not scores:
            return None
        lowest = min(scores, key=lambda score: score.points)
        return replace(lowest, evidence=evidence, relatives=(lowest.figures[0].listed_as,))

    def _size(self, key: str) -> float:
        """The parameters of a model that has figures, or 0 if they are unknown."""
        if key in self._families:
            return self._families[key].n_params
        return names.params_in(self._figures[key][0].listed_as) or 0

    def _of_edition(self, family: Family) -> Quality | None:
        return self._inherit(family, self._editions.get(names.stem_of(family.repo), []), "variant")

    def _of_base(self, family: Family) -> Quality | None:
        """A draft model or a pruned one names its original too, so sizes matter here most."""
        return self._inherit(family, [names.key_of(family.base)] if family.base else [], "base")

    def _interpolated(self, family: Family) -> Quality | None:
        size = _effective_size(family)
        sizes = sorted(
            (_effective_size(other), own.points, own.age, other.repo)
            for other, own in self._series.get(_series(family), [])
            if _is_alike(family, other.n_params)
        )
        smaller, larger = [each for each in sizes if each[0] <= size], [each for each in sizes if each[0] > size]
        if not smaller:
            return None
        logs, points, ages, repos = zip(smaller[-1], *larger[:1], strict=True)
        return Quality(float(np.interp(size, logs, points)), "interpolated", relatives=repos, age=min(ages))

    def _claimed(self, family: Family) -> Quality | None:
        """A claim counts for no more than the best that has been measured at that size."""
        if family.claimed_gpqa is None or self._from_gpqa is None:
            return None
        return Quality(min(self._from_gpqa(family.claimed_gpqa), max(self._peers(family), default=0)), "self-reported")

    def _peers(self, family: Family) -> list[float]:
        return [own.points for other, own in self._measured if _is_alike(family, other.n_params)]

    def _recency(self, family: Family) -> float:
        line, version = names.generation_of(family.repo) or ("", 0)
        return max(OLDEST, PER_GENERATION ** sum(other > version for other in self._versions.get(line, ())))


def _series(family: Family) -> tuple[str, str]:
    return family.repo.partition("/")[0].lower(), names.series_of(family.repo)


def _effective_size(family: Family) -> float:
    """The logarithm of the geometric mean of all the parameters and those that a token uses."""
    return math.log(family.n_params * (family.n_active_params or family.n_params)) / 2


def _is_alike(family: Family, n_params: float) -> bool:
    return max(family.n_params, n_params) <= MAX_SIZE_RATIO * min(family.n_params, n_params)


def _belies_name(family: Family) -> bool:
    """As a draft model does that is named for the one that it serves."""
    return MAX_SIZE_RATIO * family.n_params < (names.params_in(family.repo) or 0)
