"""`llama plan`."""

import json
import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from llama._settings import DEFAULT_CHECKPOINTS
from llama.cli import options
from llama.cli.choosing import announced_catalogue, best_pick, family_named, is_auto, is_bare_name
from llama.cli.groups import with_flags
from llama.cli.simulating import ContextLength, announce_calibration, machine_flags
from llama.cli.streams import note, write

if TYPE_CHECKING:
    from llama.fit import Description, Machine

USUAL_CARDS = (
    *("RTX 4060", "RTX 3060 12GB", "RTX 5060 Ti 16GB", "RX 7900 XTX", "RTX 4090", "RTX 5090", "M4 Max"),
    *("2x RTX 4090", "H100 SXM 80GB", "RTX PRO 6000 Blackwell"),
)

_SIZE = re.compile(r"(\d{1,5}(?:\.\d{1,3})?[MBT])(?:-A(\d{1,5}(?:\.\d{1,3})?[MBT]))?", re.IGNORECASE)


@with_flags(machine=machine_flags)
def plan(
    model: Annotated[
        str,
        Argument(
            metavar="MODEL", help="What -m takes, a config.json, a name from `llama which`, or a size: 70B, 30B-A3B."
        ),
    ],
    machine: "Machine",
    n_ctx: ContextLength = None,
    quants: Annotated[
        list[str] | None,
        Option("-q", "--quant", metavar="MIX,...", help="Such as Q4_K_M, or 'stored'. [default: the usual]"),
    ] = None,
    cards: Annotated[
        list[str] | None,
        Option("--card", metavar="NAME", help="A GPU to compare, or 'none'. [default: ten usual ones]"),
    ] = None,
    type_k: options.KeyType = "f16",
    type_v: options.ValueType = "f16",
    n_checkpoints: options.Checkpoints = DEFAULT_CHECKPOINTS,
    recalibrate: Annotated[bool, Option("--recalibrate", help="Measure this machine's speed again.")] = False,
    as_json: options.Json = False,
) -> None:
    """Say what a model needs and how fast it would run, for each mix and card, without downloading it."""
    from llama.cli import plan_tables
    from llama.fit import Estimate, calibration, estimate

    names = [name for name in cards or USUAL_CARDS if name.lower() != "none"]
    others = {name: machine.with_gpus(name) for name in names}
    if recalibrate:
        calibration.recalibrate(machine)
    description, named = _described(model, machine, n_ctx)
    asked = [quant.strip() for each in quants or [] for quant in each.split(",")]
    mixes = list(dict.fromkeys(map(description.quant_for, asked or named))) or _usual_mixes(description)
    if n_ctx and n_ctx > description.n_ctx_train and not description.estimated:
        note(f"llama: the model was trained on {description.n_ctx_train} tokens, and may falter beyond them")

    def estimates_on(machine: "Machine") -> list[Estimate]:
        return [
            estimate(description, mix, machine, n_ctx, type_k=type_k, type_v=type_v, n_checkpoints=n_checkpoints)
            for mix in mixes
        ]

    announce_calibration(machine)
    here, elsewhere = estimates_on(machine), {name: estimates_on(other) for name, other in others.items()}
    if not as_json:
        write(plan_tables.report(description, machine, here, [(others[name], elsewhere[name]) for name in others]))
        return
    facts = "name", "architecture", "n_params", "n_active_params", "n_layers", "n_ctx_train", "estimated"
    report = {
        "model": {fact: getattr(description, fact) for fact in facts},
        "machine": machine.to_json(),
        "quants": [each.to_json() for each in here],
        "cards": [
            {"name": name, "machine": others[name].to_json(), "quants": [each.to_json() for each in estimates]}
            for name, estimates in elsewhere.items()
        ],
    }
    print(json.dumps(report, indent=2))


def _described(model: str, machine: "Machine", n_ctx: int | None) -> tuple["Description", Sequence[str]]:
    """With the mix that its name ends in, if it does."""
    from llama.convert.quants import quant_of
    from llama.convert.source import parse_source
    from llama.fit import Description, describe
    from llama.fit.models.variants import describe_family

    if (size := _SIZE.fullmatch(model)) and not os.path.lexists(model):
        total, active = (int(float(n[:-1]) * 1000 ** " KMBT".index(n[-1].upper())) for n in size.groups(size[1]))
        return Description.from_counts(total, active, name=model), []
    if is_auto(model):
        pick = best_pick(None, machine, n_ctx, {"evidence": "direct"})
        return pick.description, [pick.variant.quant]
    if is_bare_name(model):
        return describe_family(family_named(model, announced_catalogue())), []
    description, wanted = describe(model), parse_source(model).quant
    if not wanted:
        return description, []
    is_its_file = wanted.endswith(".GGUF") or description.stored_quant.removeprefix("UD-") == quant_of(wanted)
    return description, [description.stored_quant if is_its_file else wanted]


def _usual_mixes(description: "Description") -> list[str]:
    return sorted({description.stored_quant, *description.quants}, key=lambda mix: (-description.file_bytes(mix), mix))
