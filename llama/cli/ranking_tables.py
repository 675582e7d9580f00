"""What `llama which` and `llama upgrade` print."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from llama.fit import Speed
    from llama.fit.models.catalogue import Provenance
    from llama.fit.ranking import Pick, Ranking

WORDY_COLUMNS = "GPU", "model", "quant", "evidence", "fit"
_ORIGINS = {"live": "Read now", "cache": "Cached", "bundled": "Bundled", "none": "Not available"}
_BASES = {"calibrated": "calibrated on this machine", "specifications": "predicted from specifications"}

_BUNDLED_TITLES = {"Hugging Face": "the list of models"}  # It was not made from the Hub.
HEAVY_LOSS = 0.15
READING_SPEED = 5  # Tokens a second.

Row = dict[str, str]


def cells(pick: "Pick") -> Row:
    plan, variant = pick.estimate, pick.variant
    download = f"{variant.download_bytes / 1e9:.1f} GB" + "*" * (not variant.is_published)
    return {
        "model": pick.family.name + " (gated)" * pick.needs_access,
        "quant": plan.quant,
        "score": f"{pick.score:.1f}",
        "evidence": pick.quality.evidence,
        "fit": plan.fit,
        "VRAM": _size(plan.memory.gpu, is_guess=plan.estimated),
        "RAM": _size(plan.memory.host - plan.memory.mapped, is_guess=plan.estimated),
        "tokens/s": span(plan.decode),
        "download": "here" if variant.is_downloaded else download,
    }


def _size(n_bytes: int, *, is_guess: bool) -> str:
    return f"{'~' * is_guess}{n_bytes / 2**30:.1f} GiB" if n_bytes else "-"


def span(speed: "Speed | None") -> str:
    return f"{_rate(speed.value)} ({_rate(speed.low)}-{_rate(speed.high)})" if speed else "-"


def _rate(value: float) -> str:
    return f"{value:.1f}" if value < 9.95 else f"{value:.0f}"


def legend(picks: Sequence["Pick"]) -> list[str]:
    bases = " and ".join(sorted({_BASES[pick.estimate.basis] for pick in picks}))
    lines = [f"Speeds are with the context full, and are {bases}."] * bool(picks)
    if any(pick.estimate.estimated for pick in picks):
        lines.append("~ Estimated from its count of parameters, as no config could be read.")
    if any(not pick.variant.is_published and not pick.variant.is_downloaded for pick in picks):
        lines.append("* No such GGUF file is known, so the checkpoint is downloaded and quantized here.")
    if any(pick.estimate.quant != pick.variant.quant for pick in picks):
        lines.append(
            "Experts that come in MXFP4 stay so: the type in such a model's source is that of its other weights."
        )
    if picks and (loss := 1 - picks[0].factors["quantization"]) > HEAVY_LOSS:
        lines.append(
            f"The first is at {picks[0].variant.quant}, for which its score is cut by {loss:.0%}: a judgement, "
            "not a measurement. --quant Q4_K_M ranks safer files."
        )
    if picks and (speed := picks[0].estimate.decode) and speed.value < READING_SPEED:
        lines.append(f"The first writes more slowly than people read. --min-speed {READING_SPEED} leaves such out.")
    return lines


def details(pick: "Pick") -> list[str]:
    quality, memory = pick.quality, pick.estimate.memory
    factors = {f"evidence ({quality.evidence})": quality.trust, "age": quality.age} | pick.factors
    product = " x ".join(f"{name} {factor:.2f}" for name, factor in factors.items())
    parts = {name: getattr(memory, name) for name in ("weights", "context", "scratch", "expert_cache", "overhead")}
    lines = [f"{pick.score:.1f} = {quality.points:.1f} points x {product}"]
    if quality.relatives:
        lines.append(f"The points are from {' and '.join(quality.relatives)}")
    lines += [
        f"{each.board}, {each.measure}: {each.value:g} as {each.listed_as}, which is {each.points:.1f} points"
        for each in quality.figures
    ]
    lines.append(
        "GiB: " + ", ".join(f"{name.replace('_', ' ')} {size / 2**30:.1f}" for name, size in parts.items() if size)
    )
    lines.append(f"Reads prompts at {span(pick.estimate.prefill)} tokens/s")
    return lines + [f"Its {kind} are from {source}" for kind, source in _sources(pick)]


def _sources(pick: "Pick") -> list[tuple[str, str]]:
    titles = {"facts": "counts", "config": "shapes", "quants": "files"}
    return [(title, pick.family.sources[kind]) for kind, title in titles.items() if kind in pick.family.sources]


def command(pick: "Pick", n_ctx: int) -> str:
    return f"llama cli -hf {shlex.quote(pick.source)} -c {n_ctx}"


def unsupported(ranking: "Ranking", profile: str) -> list[str]:
    models = ", ".join(f"{each.model.partition('/')[2]} ({each.architecture})" for each in ranking.unsupported)
    how = " with images" * (profile == "vision")
    return [f"These score well, but this version cannot run{how}: {models}."] * bool(models and ranking.picks)


def origins(provenance: Sequence["Provenance"]) -> list[str]:
    """Where each source's data came from, with its date, and why it is not newer."""
    by_origin, by_failure = defaultdict(list), defaultdict(list)
    for each in provenance:
        title = _BUNDLED_TITLES.get(each.title, each.title) if each.origin == "bundled" else each.title
        by_origin[each.origin].append(f"{title} ({each.date})" if each.date else title)
        if each.failure:
            by_failure[each.failure].append(each.title)
    lines = [f"{_ORIGINS[origin]}: {', '.join(titles)}." for origin, titles in by_origin.items()]
    for failure, titles in by_failure.items():
        which = "" if len(titles) == len(provenance) else f" from {', '.join(titles)}"
        lines.append(f"No update{which}: {failure}.")
    return lines
