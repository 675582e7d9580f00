"""The flags that put other parts in this machine, and the length of the context to plan for."""

import re
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from llama.cli.groups import titled
from llama.cli.streams import note

if TYPE_CHECKING:
    from llama.fit import Machine


def parse_length(text: str) -> int:
    """A k is 1,024 tokens, as in the lengths that models state."""
    from llama.fit.estimates import MAX_N_CTX

    found = re.fullmatch(r"(\d{1,10}(?:\.\d{1,3})?)([km]?)", str(text).strip().lower())
    length = float(found[1]) * 1024 ** " km".index(found[2] or " ") if found else 0.0
    if not (1 <= length <= MAX_N_CTX and length.is_integer()):
        raise BadParameter(f"a length is 1 to {MAX_N_CTX} tokens, such as 4096 or 64k, not {text!r}")
    return int(length)


def parse_memory(text: str) -> int:
    """Memory is sold in binary units, whatever its label says."""
    from llama.fit.machine import MAX_BYTES

    found = re.fullmatch(r"(\d{1,7}(?:\.\d{1,9})?) ?(?:([mgt])i?b?)?", text.strip().lower())
    size = int(float(found[1]) * 1024 ** " kmgt".index(found[2] or "g")) if found else 0
    if not 0 < size <= MAX_BYTES:
        raise BadParameter(f"a size is a number of GiB, or such as 24G or 512M, not {text!r}")
    return size


def parse_bandwidth(text: str) -> float:
    found = re.fullmatch(r"(\d{1,7}(?:\.\d{1,9})?) ?(?:([gt])(?:b(?:/s)?)?)?", text.strip().lower())
    if not found or float(found[1]) == 0:
        raise BadParameter(f"a bandwidth is a number of GB/s, such as 960, not {text!r}")
    return float(found[1]) * (1e12 if found[2] == "t" else 1e9)


ContextLength = Annotated[
    int | None,
    Option("-c", "--ctx-size", parser=parse_length, metavar="N", help="The tokens of context, such as 4096 or 64k."),
]


@titled("Simulation")
def machine_flags(
    gpu: Annotated[
        list[str] | None, Option(metavar="NAME", help='Have this instead of the GPUs here, such as "2x RTX 4090".')
    ] = None,
    vram: Annotated[int | None, Option(parser=parse_memory, metavar="GIB", help="The memory of each GPU.")] = None,
    bandwidth: Annotated[
        float | None,
        Option(parser=parse_bandwidth, metavar="GB/S", help="That of each GPU's memory, or with no GPU the host's."),
    ] = None,
    ram: Annotated[int | None, Option(parser=parse_memory, metavar="GIB", help="The host's usable memory.")] = None,
    cpu_only: Annotated[bool, Option("--cpu-only", help="Have no GPU.")] = False,
) -> "Machine":
    from llama.fit import Machine

    return Machine.simulate(",".join(gpu) if gpu else None, vram=vram, bandwidth=bandwidth, ram=ram, cpu_only=cpu_only)


def announce_calibration(machine: "Machine") -> None:
    """Explains the wait, if the machine has never been measured."""
    from llama.fit.calibration import calibration_of

    if not machine.simulated and not calibration_of(machine).known:
        note("llama: measuring this machine's speed, which takes a few seconds and is done once")
