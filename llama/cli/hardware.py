"""`llama hardware`."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING

from llama.cli import options
from llama.cli.groups import with_flags
from llama.cli.simulating import assumptions, machine_flags
from llama.cli.streams import write
from llama.hardware import Device, backend_remarks, devices

if TYPE_CHECKING:
    from llama.fit import Gpu, Machine
    from llama.fit.detectors import InstalledGpu


@with_flags(machine=machine_flags)
def hardware(machine: "Machine", as_json: options.Json = False) -> None:
    """List the CPU, the memory, the disk and the GPUs, and say why a backend has none."""
    from llama.fit.detectors import installed_gpus
    from llama.fit.system import instruction_sets

    found, remarks, sets, installed = devices(), backend_remarks(), instruction_sets(), installed_gpus()
    if as_json:
        report = {"devices": list(map(asdict, found)), "remarks": remarks, "instruction_sets": sets}
        print(json.dumps(report | {"installed": list(map(asdict, installed)), "machine": machine.to_json()}, indent=2))
        return
    write(_lines([(device.name, describe(device)) for device in found] + list(remarks.items())) + "\n")
    rows = [("installed", _describe_installed(gpu)) for gpu in installed]
    rows += [("features", " ".join(sets))] if sets else []
    rows += [("disk", f"{machine.disk_free_bytes / 2**30:.1f} GiB free for models")] if machine.disk_free_bytes else []
    rows += [("simulated", _describe_simulated(gpu)) for gpu in machine.gpus if not gpu.device]
    write(_lines([*rows, ("plans for", str(machine)), *(("assumes", line) for line in assumptions([machine]))]))


def _lines(rows: list[tuple[str, str]]) -> str:
    width = max(len(name) for name, _ in rows)
    return "".join(f"{name:<{width}}  {about}\n" for name, about in rows)


def describe(device: Device) -> str:
    facts: list[str] = [f"{device.tier} kernels", f"{device.n_cores} cores"] if device.tier else [device.kind]
    if device.total_bytes:
        free = f"{device.free_bytes / 2**30:.1f} free of " if device.free_bytes else ""
        facts.append(f"{free}{device.total_bytes / 2**30:.1f} GiB")
    return ", ".join([device.description, *facts]) + " [default]" * device.is_default


def _describe_installed(gpu: "InstalledGpu") -> str:
    size = f", {gpu.memory_bytes / 2**30:.1f} GiB" if gpu.memory_bytes else ""
    return f"{gpu.name}{size} (from {gpu.found_by})"


def _describe_simulated(gpu: "Gpu") -> str:
    facts = [gpu.name, gpu.backend, f"{gpu.total_bytes / 2**30:.1f} GiB" + " of the host's" * gpu.shares_memory]
    return ", ".join(facts) + (f", {gpu.card.bandwidth / 1e9:g} GB/s ({gpu.card.source})" if gpu.card else "")
