"""`llama hardware`."""

import json
from dataclasses import asdict

from llama.cli import options
from llama.cli.streams import write
from llama.hardware import Device, backend_remarks, devices


def hardware(as_json: options.Json = False) -> None:
    """List the CPU and the GPUs, and say why a backend has none."""
    found, remarks = devices(), backend_remarks()
    if as_json:
        print(json.dumps({"devices": list(map(asdict, found)), "remarks": remarks}, indent=2))
        return
    rows = [(device.name, describe(device)) for device in found] + list(remarks.items())
    width = max(len(name) for name, _ in rows)
    write("".join(f"{name:<{width}}  {about}\n" for name, about in rows))


def describe(device: Device) -> str:
    facts: list[str] = [f"{device.tier} kernels", f"{device.n_cores} cores"] if device.tier else [device.kind]
    if device.total_bytes:
        free = f"{device.free_bytes / 2**30:.1f} free of " if device.free_bytes else ""
        facts.append(f"{free}{device.total_bytes / 2**30:.1f} GiB")
    return ", ".join([device.description, *facts]) + " [default]" * device.is_default
