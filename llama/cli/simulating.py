"""The flags that put other parts in this machine, and the length of the context to plan for."""

import logging
import re
from collections.abc import Sequence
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
    """Explains the wait, if the machine has not been measured, and has each measurement told as it starts."""
    from llama.fit.calibration import calibration_of, progress

    progress.setLevel(logging.INFO)
    if not machine.simulated and not calibration_of(machine).known:
        note("llama: measuring this machine's speed, one weight type at a time: the results are kept")


def gpus_of(machine: "Machine") -> str:
    """Which cards a name was taken for, briefly."""
    return re.sub(r"\b(NVIDIA|GeForce|AMD|Radeon|Apple) ", "", " + ".join(machine.gpu_labels()))


def assumptions(machines: Sequence["Machine"]) -> list[str]:
    """What the simulated ones take for granted."""
    from llama.fit.rates import assumed_host_bandwidth

    if not (simulated := [machine for machine in machines if machine.simulated]):
        return []
    gpus = [gpu for machine in simulated for gpu in machine.gpus]
    bandwidth = assumed_host_bandwidth(simulated[0]) / 1e9
    lines = [f"What a GPU does not hold runs on this machine's CPU, which is taken to read {bandwidth:g} GB/s."]
    if any(gpu.shares_memory for gpu in gpus):
        lines.append('A GPU that shares memory gets three quarters of it. Name another size as in "M4 Max 64GB".')
    if any(gpu.backend != "cuda" for gpu in gpus):
        lines.append("Speeds without CUDA are scaled from one H100 under Vulkan, so they compare poorly with CUDA's.")
    return lines
