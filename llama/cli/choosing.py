"""The flags that say which models to rank, and `-hf auto`, which runs the best."""

import difflib
import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Abort, Option

from llama._arguments import real
from llama.cli.groups import titled
from llama.cli.options import checked_by
from llama.cli.parsing import UsageError
from llama.cli.simulating import announce_calibration
from llama.cli.streams import note
from llama.convert.files import quote, quote_some
from llama.convert.source import FILE_SUFFIXES
from llama.errors import ModelNotFoundError

if TYPE_CHECKING:
    from llama.fit import Machine
    from llama.fit.models.catalogue import Catalogue
    from llama.fit.models.records import Family
    from llama.fit.ranking import Pick

AUTO = "auto"
SIZE_PATIENCE_SECONDS = 5
SHORT_N_CTX = 512

Refresh = Annotated[bool, Option("--refresh", help="Read the Hub and the leaderboards now, whatever the cache holds.")]
Markdown = Annotated[bool, Option("--markdown", help="Print Markdown.")]


def check_format(as_json: bool, markdown: bool) -> None:
    if as_json and markdown:
        raise UsageError("give --json or --markdown, not both")


@titled("Choice")
def ranking_arguments(
    profile: Annotated[
        Literal["general", "coding", "vision", "math"], Option(help="What the model is for.")
    ] = "general",
    quant: Annotated[str | None, Option(metavar="MIX", help="Only this quantization, such as Q4_K_M.")] = None,
    min_speed: Annotated[
        float, Option(callback=checked_by(real, 0), help="The fewest tokens a second, with the context full.")
    ] = 0,
    fit: Annotated[
        Literal["gpu", "expert-cache", "partial", "cpu", "any"], Option(help="Only what runs in this way.")
    ] = "any",
    evidence: Annotated[
        Literal["direct", "variant", "base", "interpolated", "self-reported", "none"],
        Option(help="The weakest evidence to accept for a score."),
    ] = "none",
) -> dict[str, Any]:
    """Keywords of `rank`."""
    from llama.fit.ranking import known_mix

    try:
        mix = None if quant is None else known_mix(quant)
    except ValueError as error:
        raise UsageError(f"--quant: {error}") from None
    return {"profile": profile, "quant": mix, "min_speed": min_speed, "fit": fit, "evidence": evidence}


def announced_catalogue(refresh: bool = False, **more: Any) -> "Catalogue":
    from llama.fit.models.catalogue import load_catalogue

    return load_catalogue(refresh=refresh, announce=lambda line: note(f"llama: {line}"), **more)


def is_auto(source: str) -> bool:
    return source == AUTO and not os.path.lexists(AUTO)


def is_bare_name(model: str) -> bool:
    is_path_like = any(mark in model for mark in "/\\:~") or model.lower().endswith(FILE_SUFFIXES)
    return bool(model) and not is_path_like and not os.path.lexists(model)


def family_named(name: str, catalogue: "Catalogue") -> "Family":
    """By its whole name, or a part that no other has."""
    from llama.fit.models.names import key_of

    key = key_of(name)
    partly = [family for family in catalogue.families if key in family.key]
    found = [family for family in partly if family.key == key] or partly
    if len(found) == 1:
        return found[0]
    known = {family.key: family for family in catalogue.families}
    near = found or [known[each] for each in difflib.get_close_matches(key, known, cutoff=0.8)]
    others = f"it could be {quote_some([each.name for each in near], 8)}" if near else "give it as ORG/REPO"
    raise ModelNotFoundError(f"{quote(name)} is neither a file nor the name of one known model: {others}")


def best_pick(name: str | None, machine: "Machine", n_ctx: int | None, wishes: Mapping[str, Any]) -> "Pick":
    """The best variant of the model of that name, or else of any."""
    from llama.fit.estimates import USUAL_N_CTX
    from llama.fit.models.variants import describe_family
    from llama.fit.ranking import rank

    catalogue, n_ctx = announced_catalogue(), n_ctx or USUAL_N_CTX
    if name is not None:
        describe_family(family := family_named(name, catalogue))  # It says so if the model cannot be run.
        wishes = {**wishes, "among": [family.repo]}
    announce_calibration(machine)
    if picks := rank(machine, top=1, n_ctx=n_ctx, catalogue=catalogue, **wishes).picks:
        return picks[0]
    subject = f"no file of {quote(name)}" if name else "no known model"
    raise ModelNotFoundError(f"{subject} fits this machine: {obstacle(machine, n_ctx, wishes, catalogue)}")


def obstacle(machine: "Machine", n_ctx: int, wishes: Mapping[str, Any], catalogue: "Catalogue") -> str:
    """Why a ranking is empty. It drops one condition at a time, until something is listed."""
    from llama.fit.machine import MAX_BYTES
    from llama.fit.ranking import rank

    def best(on: "Machine" = machine, **changes: Any) -> "Pick | None":
        return next(iter(rank(on, top=1, catalogue=catalogue, **{"n_ctx": n_ctx, **wishes, **changes}).picks), None)

    usual = {name: value for name, value in ranking_arguments().items() if wishes.get(name, value) != value}
    flags = {name: f"--{name.replace('_', '-')} {str(wishes[name]).removesuffix('.0')}" for name in usual}
    if n_ctx > SHORT_N_CTX:
        usual["n_ctx"], flags["n_ctx"] = SHORT_N_CTX, f"-c {n_ctx}"
    for name, value in usual.items():
        if best(**{name: value}):
            return f"{flags[name]} rules out all that would"
    if len(usual) > 1 and best(**usual):
        return f"{' and '.join(flags.values())} together rule out all that would"
    if best(replace(machine, disk_free_bytes=None), **usual):
        return "the disk has no room for the download"
    roomy = replace(machine, usable_ram_bytes=MAX_BYTES, gpus=(), simulated=True)
    if "among" in wishes and (pick := best(roomy, **usual)):
        return f"its smallest needs {_least_memory(pick, roomy, n_ctx) / 2**30:.1f} GiB of memory"
    return "there is too little memory"


def _least_memory(pick: "Pick", machine: "Machine", n_ctx: int) -> int:
    from llama.fit import estimate
    from llama.fit.models.variants import variants_of

    smallest = min(variants_of(pick.family, pick.description, None), key=lambda variant: variant.file_bytes)
    return estimate(pick.description, smallest.quant, machine, n_ctx, with_speed=False).memory.total


def chosen(source: str, loading: Mapping[str, Any], n_ctx: int | None) -> str:
    """The source as it is or, for "auto", the best for this machine, once the user has been told of its download."""
    if not is_auto(source):
        return source
    from llama.fit.estimates import USUAL_N_CTX
    from llama.fit.models.catalogue import is_offline
    from llama.fit.ranking import rank

    machine = _machine_under(loading)
    announce_calibration(machine)
    # Nothing is downloaded unseen on the strength of a relative's score, or of its own card.
    ranked = partial(rank, machine, n_ctx=n_ctx or USUAL_N_CTX, evidence="direct", catalogue=announced_catalogue())
    pick = next((each for each in ranked().picks if each.variant.is_downloaded or not each.needs_access), None)
    if pick is None:
        raise ModelNotFoundError("no known model fits this machine's memory and disk with that context: try a lower -c")

    size = None if pick.variant.is_downloaded else _download_size(pick)
    if size is None and not pick.variant.is_downloaded and (here := ranked(downloaded=True).picks):
        note(f"llama: the Hub did not answer for {pick.source}, so the best that is here will do")
        pick = here[0]
    if is_offline() and not pick.variant.is_downloaded:
        # Loading may yet find it among the files that other programs have downloaded.
        note(f"llama: auto is {pick.source}, but no download of it is known, and HF_HUB_OFFLINE is set")
        return pick.source
    note(f"llama: auto is {pick.source}: {_prospect(pick, size)}")
    if not pick.variant.is_downloaded:
        _confirm()
    return pick.source


def _machine_under(loading: Mapping[str, Any]) -> "Machine":
    """With only as much of its GPUs as -ngl 0, --device and --vram-budget leave."""
    from llama.fit import Machine

    machine = Machine.detect(cpu_only=loading["n_gpu_layers"] == 0)
    named = str(loading["device"] or "auto").lower().split(",")
    gpus = tuple(
        replace(gpu, free_bytes=min(gpu.free_bytes, loading["vram_budget"] or gpu.free_bytes))
        for gpu in machine.gpus
        if not {"auto", gpu.backend, gpu.device}.isdisjoint(named)
    )
    return replace(machine, gpus=gpus)


def _download_size(pick: "Pick") -> int | None:
    from llama.fit.models import hub, web

    variant = pick.variant
    ask = partial(hub.download_size, variant.repo, variant.quant if variant.is_published else None)
    size = web.attempt(ask, SIZE_PATIENCE_SECONDS)
    return None if isinstance(size, Exception) else size


def _prospect(pick: "Pick", size: int | None) -> str:
    variant = pick.variant
    if variant.is_downloaded:
        return "already downloaded"
    download = f"{size / 1e9:.1f} GB" if size else f"about {variant.download_bytes / 1e9:.1f} GB"
    return f"{download} to download" + ("" if variant.is_published else ", and then quantized here")


def _confirm() -> None:
    """Only at a terminal. A script has said what it wants."""
    if sys.stdin.isatty() and sys.stderr.isatty():
        print("Download it? [Y/n] ", end="", file=sys.stderr, flush=True)
        answer = sys.stdin.readline()
        if not answer or answer.strip().lower() not in ("", "y", "yes"):
            raise Abort
