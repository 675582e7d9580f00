"""`llama upgrade`: what other GPUs would let this machine run."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from llama.cli import options, ranking_tables
from llama.cli.choosing import Markdown, Refresh, announced_catalogue, check_format, ranking_arguments
from llama.cli.groups import with_flags
from llama.cli.simulating import ContextLength, announce_calibration, assumptions, gpus_of, parse_memory
from llama.cli.streams import write
from llama.cli.tables import paragraph, table

if TYPE_CHECKING:
    from llama.fit import Machine
    from llama.fit.ranking import Pick


@with_flags(wishes=ranking_arguments)
def upgrade(
    gpus: Annotated[list[str], Argument(metavar="GPU...", help='Each is one choice, such as "2x RTX 4090".')],
    own: Annotated[str | None, Option("--gpu", metavar="NAME", help="Start from this, not from the GPUs here.")] = None,
    ram: Annotated[int | None, Option(parser=parse_memory, metavar="GIB", help="The host's usable memory.")] = None,
    cpu_only: Annotated[bool, Option("--cpu-only", help="Start from no GPU.")] = False,
    n_ctx: ContextLength = None,
    as_json: options.Json = False,
    markdown: Markdown = False,
    refresh: Refresh = False,
    *,
    wishes: dict[str, Any],
) -> None:
    """Compare the best model for this machine with the best for other GPUs."""
    from llama.fit import Machine
    from llama.fit.estimates import USUAL_N_CTX
    from llama.fit.ranking import rank

    check_format(as_json, markdown)
    n_ctx = n_ctx or USUAL_N_CTX
    host = Machine.simulate(ram=ram, cpu_only=True)
    machines = [Machine.simulate(own, ram=ram, cpu_only=cpu_only), *map(host.with_gpus, gpus)]
    catalogue = announced_catalogue(refresh)
    announce_calibration(machines[0])
    rankings = [rank(machine, top=1, n_ctx=n_ctx, catalogue=catalogue, **wishes) for machine in machines]
    picks = [next(iter(ranking.picks), None) for ranking in rankings]
    choices = list(zip(["now", *gpus], machines, picks, strict=True))

    if as_json:
        reports = [_report(*choice, now=picks[0]) for choice in choices]
        report = {"n_ctx": n_ctx, **wishes, "now": reports[0], "upgrades": reports[1:]}
        print(json.dumps(report | {"provenance": list(map(asdict, catalogue.provenance))}, indent=2))
        return
    notes = ranking_tables.legend(list(filter(None, picks))) + assumptions(machines)
    if picks[0]:
        notes.append(f"'same model' is the tokens/s of {picks[0].source}, which is the best now.")
    labels = ["now", *map(gpus_of, machines[1:])]
    rows = [_row(*choice, now=picks[0]) for choice in zip(labels, machines, picks, strict=True)]
    sections = [
        f"Now: {machines[0]}\n",
        table(rows, left=ranking_tables.WORDY_COLUMNS, markdown=markdown),
        paragraph(notes + ranking_tables.origins(catalogue.provenance), markdown=markdown),
    ]
    write("\n".join(sections))


def _gain(pick: "Pick | None", now: "Pick | None") -> float:
    return (pick.score if pick else 0) - (now.score if now else 0)


def _report(name: str, machine: "Machine", pick: "Pick | None", now: "Pick | None") -> dict[str, Any]:
    same = now and now.on(machine).decode
    report = {"gpu": name, "machine": machine.to_json(), "pick": pick and pick.to_json(), "gain": _gain(pick, now)}
    return report | {"same_model_decode": asdict(same) if same else None}


def _row(name: str, machine: "Machine", pick: "Pick | None", now: "Pick | None") -> ranking_tables.Row:
    cells = ranking_tables.cells(pick) if pick else {"model": "none fits"}
    cells["gain"] = f"{_gain(pick, now):+.1f}"
    cells["same model"] = ranking_tables.span(now.on(machine).decode) if now else ""
    titles = "model", "quant", "score", "gain", "fit", "VRAM", "RAM", "tokens/s", "download", "same model"
    return {"GPU": name} | {title: cells.get(title, "") for title in titles}
