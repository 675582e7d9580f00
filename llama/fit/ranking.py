"""The best models for a machine. docs/which.md has the formula."""

import math
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

from llama._arguments import flag, integer, real
from llama.convert import mixes
from llama.errors import UnsupportedModelError
from llama.fit.description import Description
from llama.fit.estimates import MAX_N_CTX, USUAL_N_CTX, Estimate, estimate
from llama.fit.machine import Machine
from llama.fit.models import names
from llama.fit.models.catalogue import Catalogue, Provenance, load_catalogue, reference_table
from llama.fit.models.quality import EVIDENCE, Evidence, Judge, Profile, Quality
from llama.fit.models.records import Family
from llama.fit.models.variants import Variant, describe_family, variants_of

WantedFit = Literal["gpu", "expert-cache", "partial", "cpu", "any"]

FIT_FACTORS = {"gpu": 1, "cpu": 1, "expert-cache": 0.95, "partial": 0.9}
MADE_HERE_FACTOR = 0.95
COMFORTABLE_SPEED, AMPLE_SPEED = 20, 160  # Tokens a second.
GAIN_A_DOUBLING = 0.03


@dataclass(frozen=True)
class Pick:
    """A family, in the variant that suits the machine best."""

    family: Family
    description: Description
    variant: Variant
    estimate: Estimate
    quality: Quality
    factors: dict[str, float]
    """What "quantization", "download", "fit" and "speed" multiply its quality by."""

    @property
    def source(self) -> str:
        """What `Model` takes."""
        return self.variant.source

    @property
    def score(self) -> float:
        return self.quality.value * math.prod(self.factors.values())

    def on(self, machine: Machine) -> Estimate:
        """The same file and context on another machine."""
        return estimate(self.description, self.variant.quant, machine, self.estimate.n_ctx)

    def to_json(self) -> dict[str, Any]:
        return {
            "model": self.family.repo,
            "source": self.source,
            "score": self.score,
            "n_params": self.family.n_params,
            "gated": self.needs_access,
            "variant": asdict(self.variant) | {"is_downloaded": self.variant.is_downloaded},
            "quality": asdict(self.quality) | {"value": self.quality.value},
            "factors": self.factors,
            "estimate": self.estimate.to_json(),
            "sources": self.family.sources,
        }

    @property
    def needs_access(self) -> bool:
        return self.family.gated and self.variant.repo == self.family.repo


@dataclass(frozen=True)
class Unsupported:
    """A model that would have been worth a place, if this version could run it."""

    model: str
    architecture: str | None
    quality: float
    cause: str


@dataclass(frozen=True)
class Ranking:
    picks: list[Pick]
    unsupported: list[Unsupported]
    n_families: int
    provenance: list[Provenance]


def rank(
    machine: Machine | None = None,
    *,
    top: int = 10,
    n_ctx: int = USUAL_N_CTX,
    profile: Profile = "general",
    quant: str | None = None,
    min_speed: float = 0,
    fit: WantedFit = "any",
    evidence: Evidence = "none",
    downloaded: bool = False,
    among: Collection[str] | None = None,
    catalogue: Catalogue | None = None,
) -> Ranking:
    """The `top` models for a machine, which by default is this one, best first.

    `evidence` is the weakest to accept. With `downloaded`, only files that are here already count, and with `among`
    only the models of those names. The catalogue defaults to `load_catalogue()`, which may use the network.
    """
    top = integer("top", top, 1)
    for name, value, kind in ("profile", profile, Profile), ("fit", fit, WantedFit), ("evidence", evidence, Evidence):
        if value not in get_args(kind):
            raise ValueError(f"{name} must be one of {', '.join(get_args(kind))}, not {value!r}")
    wishes = _Wishes(
        integer("n_ctx", n_ctx, 1, MAX_N_CTX),
        None if quant is None else known_mix(quant),
        real("min_speed", min_speed, 0),
        fit,
        flag("downloaded", downloaded),
        machine or Machine.detect(),
    )
    catalogue = catalogue or load_catalogue()

    picks: list[Pick] = []
    unsupported = []
    for family, quality in _contenders(catalogue, profile, evidence, among):
        floor = picks[-1].score if len(picks) == top else -1
        if quality.value * speed_factor(AMPLE_SPEED) <= floor:
            break
        if family.n_params / 8 > wishes.room or _has_relative_among(quality, picks):
            continue
        try:
            description = describe_family(family)
            if profile == "vision" and not description.extra_bytes:
                raise UnsupportedModelError("it runs for text, but not with images")
        except UnsupportedModelError as error:
            if family.n_params / 2 < wishes.room and quality.evidence == "direct":
                architecture = family.model_type or family.architecture
                unsupported.append(Unsupported(family.repo, architecture, quality.value, str(error)))
            continue
        if pick := wishes.best(family, description, quality, floor):
            picks = sorted([*picks, pick], key=lambda each: -each.score)[:top]
    return Ranking(picks, unsupported[:top], len(catalogue.families), catalogue.provenance)


def known_mix(quant: str) -> str:
    if (mix := mixes.usual_name(str(quant)).removeprefix("UD-")) not in mixes.known():
        raise ValueError(f"there is no quantization {quant!r}; the usual ones are Q4_K_M, Q5_K_M, Q6_K and Q8_0")
    return mix


def quantization_factor(bits: float, n_params: int) -> float:
    """One of 8 billion loses 2.5% at Q4_K_M's 4.85 bits, and thrice that for each bit less. Small ones lose more."""
    loss: float = 0.025 * 3 ** (4.85 - bits) * (8e9 / min(n_params, 32e9)) ** 0.25
    return max(0.1, 1 - loss)


def speed_factor(tokens_per_second: float) -> float:
    ratio = min(tokens_per_second, AMPLE_SPEED) / COMFORTABLE_SPEED
    return math.sqrt(ratio) if ratio < 1 else 1 + GAIN_A_DOUBLING * math.log2(ratio)


def _contenders(
    catalogue: Catalogue, profile: Profile, weakest: Evidence, among: Collection[str] | None
) -> Iterator[tuple[Family, Quality]]:
    judge = Judge(catalogue.families, catalogue.tables, reference_table(), profile)
    families = [family for family in catalogue.families if family.sees or profile != "vision"]
    if among is not None:
        keys = {names.key_of(name): name for name in ([among] if isinstance(among, str) else among)}
        if unknown := keys.keys() - {family.key for family in catalogue.families}:
            raise ValueError(f"among has {keys[min(unknown)]!r}, which is not the name of a known model")
        families = [family for family in families if family.key in keys]
    judged = [(family, judge.quality(family)) for family in families]
    for family, quality in sorted(judged, key=lambda pair: -pair[1].value):
        if EVIDENCE.index(quality.evidence) <= EVIDENCE.index(weakest):
            yield family, quality


def _has_relative_among(quality: Quality, picks: list[Pick]) -> bool:
    """Or the many copies of one good model would fill the list, on the strength of its score."""
    if quality.evidence not in ("variant", "base"):
        return False
    listed = {name for pick in picks for name in (pick.family.repo, *pick.quality.relatives)}
    return names.key_of(quality.relatives[0]) in map(names.key_of, listed)


@dataclass(frozen=True)
class _Wishes:
    n_ctx: int
    quant: str | None
    min_speed: float
    fit: WantedFit
    downloaded: bool
    machine: Machine

    @property
    def room(self) -> int:
        return self.machine.usable_ram_bytes + sum(gpu.free_bytes for gpu in self.machine.gpus if not gpu.shares_memory)

    def best(self, family: Family, description: Description, quality: Quality, floor: float) -> Pick | None:
        """The family's best variant, if one scores above `floor`. Plans are costly, so few are made."""
        if self.n_ctx > _longest_context(description):
            return None
        best = None
        for variant in filter(self._is_at_hand, variants_of(family, description, self.quant)):
            kept = quantization_factor(_bits(variant, description), description.n_params)
            ease = 1 if variant.is_published else MADE_HERE_FACTOR
            if quality.value * kept * ease * speed_factor(AMPLE_SPEED) <= floor or variant.file_bytes > self.room:
                continue
            plan = estimate(description, variant.quant, self.machine, self.n_ctx)
            if plan.decode is None or plan.decode.value < self.min_speed or self.fit not in ("any", plan.fit):
                continue
            factors = {"quantization": kept, "download": ease, "fit": FIT_FACTORS[plan.fit]}
            factors["speed"] = speed_factor(plan.decode.value)
            if (pick := Pick(family, description, variant, plan, quality, factors)).score > floor:
                best, floor = pick, pick.score
        return best

    def _is_at_hand(self, variant: Variant) -> bool:
        free = self.machine.disk_free_bytes
        has_room = self.machine.simulated or free is None or variant.disk_bytes <= free
        return (has_room and not self.downloaded) or variant.is_downloaded


def _longest_context(description: Description) -> int:
    """Sources write 128k as 128,000, and -c reads it as 131,072."""
    thousands, rest = divmod(description.n_ctx_train, 1000)
    return description.n_ctx_train if rest else thousands * 1024


def _bits(variant: Variant, description: Description) -> float:
    """Weights that were trained in few bits, as gpt-oss's experts were, lose nothing by staying so."""
    extra = description.extra_bytes
    return 16 * (variant.file_bytes - extra) / (description.file_bytes("F16") - extra)
