"""`llama which`: the best models for a machine."""

import json
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from llama.cli import options, ranking_tables
from llama.cli.choosing import Markdown, Refresh, announced_catalogue, check_format, obstacle, ranking_arguments
from llama.cli.groups import with_flags
from llama.cli.simulating import ContextLength, announce_calibration, assumptions, machine_flags
from llama.cli.streams import write
from llama.cli.tables import escaped, paragraph, table

if TYPE_CHECKING:
    from llama.fit import Machine
    from llama.fit.models.catalogue import Catalogue
    from llama.fit.ranking import Ranking

MAX_TOP = 1000


@with_flags(wishes=ranking_arguments, machine=machine_flags)
def which(
    top: Annotated[int, Option("-n", "--top", min=1, max=MAX_TOP, help="How many models to list.")] = 10,
    n_ctx: ContextLength = None,
    details: Annotated[bool, Option("--details", help="Show how each score came about, and its sources.")] = False,
    as_json: options.Json = False,
    markdown: Markdown = False,
    refresh: Refresh = False,
    *,
    wishes: dict[str, Any],
    machine: "Machine",
) -> None:
    """Rank the models that suit this machine, or another."""
    from llama.fit.estimates import USUAL_N_CTX
    from llama.fit.ranking import rank

    check_format(as_json, markdown)
    n_ctx = n_ctx or USUAL_N_CTX
    announce_calibration(machine)
    ranking, catalogue = _ranked(partial(rank, machine, top=top, n_ctx=n_ctx, **wishes), refresh)
    if as_json:
        report = {"machine": machine.to_json(), "n_ctx": n_ctx, **wishes, "n_families": ranking.n_families}
        report["picks"] = [pick.to_json() for pick in ranking.picks]
        report["unsupported"] = list(map(asdict, ranking.unsupported))
        report["provenance"] = list(map(asdict, ranking.provenance))
        print(json.dumps(report, indent=2))
        return
    purpose = f"{wishes['profile']} use with {n_ctx:,} tokens of context"
    subject = f"Of {ranking.n_families} known models, the best that run, for {purpose}"
    heading = paragraph([str(machine), subject], markdown=markdown)
    if ranking.picks:
        body = _sections(ranking, n_ctx, details=details, markdown=markdown)
    else:
        body = [f"None fits: {obstacle(machine, n_ctx, wishes, catalogue)}.\n"]
    notes = ranking_tables.legend(ranking.picks) + assumptions([machine])
    notes += ranking_tables.unsupported(ranking, wishes["profile"]) + ranking_tables.origins(ranking.provenance)
    write("\n".join([heading, *body, paragraph(notes, markdown=markdown)]))


def _ranked(rank: Callable[..., "Ranking"], refresh: bool) -> tuple["Ranking", "Catalogue"]:
    """The wait for a network that turns out to be absent is spent on the ranking that is then needed."""
    early: list[Ranking] = []
    catalogue = announced_catalogue(refresh, meanwhile=lambda stored: early.append(rank(catalogue=stored)))
    if early and all(each.origin != "live" for each in catalogue.provenance):
        return replace(early[0], provenance=catalogue.provenance), catalogue
    return rank(catalogue=catalogue), catalogue


def _sections(ranking: "Ranking", n_ctx: int, *, details: bool, markdown: bool) -> list[str]:
    places = list(enumerate(ranking.picks, 1))
    rows = [{"#": str(place)} | ranking_tables.cells(pick) for place, pick in places]
    explained = [
        (f"### {place}. {escaped(pick.source)}\n" if markdown else f"{place}. {pick.source}\n")
        + paragraph(ranking_tables.details(pick), markdown=markdown, indent="   ")
        for place, pick in places * details
    ]
    command = ranking_tables.command(ranking.picks[0], n_ctx)
    advice = f"Run the first with: {f'`{command}`' if markdown else command}\n"
    return [table(rows, left=ranking_tables.WORDY_COLUMNS, markdown=markdown), *explained, advice]
