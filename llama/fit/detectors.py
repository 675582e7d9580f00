"""The GPUs that the operating system knows of, whether or not a backend can drive them."""

import csv
import json
import logging
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from llama.fit.system import output_of

logger = logging.getLogger(__name__)

PCI_DEVICES = Path("/sys/bus/pci/devices")
PCI_NAMES = Path("/usr/share/misc/pci.ids"), Path("/usr/share/hwdata/pci.ids")

_VENDORS = {"10de": "NVIDIA", "1002": "AMD", "8086": "Intel"}
# Win32_VideoController's AdapterRAM has only 32 bits, so the size is read from the display class's keys.
_WINDOWS_QUERY = (
    r"Get-ItemProperty 'HKLM:\SYSTEM\CurrentControlSet\Control\Class\{4d36e968-e325-11ce-bfc1-08002be10318}\0*'"
    " -ErrorAction SilentlyContinue"
    " | Select-Object DriverDesc, MatchingDeviceId, HardwareInformation.qwMemorySize | ConvertTo-Json; exit 0"
)


@dataclass(frozen=True, slots=True)
class InstalledGpu:
    name: str
    vendor: str
    memory_bytes: int | None
    """None if it shares the host's, or the system does not tell."""
    found_by: str


Detector = Callable[[], list[InstalledGpu]]


def installed_gpus(detectors: Sequence[Detector] | None = None) -> list[InstalledGpu]:
    """Each vendor's are from the first detector that finds any. One that fails is skipped."""
    found: list[InstalledGpu] = []
    for detect in detectors or _DETECTORS.get(sys.platform, ()):
        try:
            known = {gpu.vendor for gpu in found}
            found += [gpu for gpu in detect() if gpu.vendor not in known]
        except (
            OSError,
            subprocess.SubprocessError,
            csv.Error,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
        ) as e:
            logger.debug("%s is skipped: %s", detect.__name__, e)
    return found


def ask_nvidia_smi() -> list[InstalledGpu]:
    table = output_of("nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader,nounits")
    return [
        InstalledGpu(name, "NVIDIA", int(mebibytes) << 20 if mebibytes.isdecimal() else None, "nvidia-smi")
        for name, mebibytes in filter(None, csv.reader(table.splitlines(), skipinitialspace=True))
    ]


def read_sysfs() -> list[InstalledGpu]:
    def read(device: Path, file: str) -> str:
        with suppress(OSError):
            return (device / file).read_text(encoding="utf-8", errors="replace").strip().removeprefix("0x")
        return ""

    found = []
    for device in sorted(PCI_DEVICES.iterdir()):
        # Class 03 is for displays. AMD's cards for data centres are in 12, for accelerators.
        vendor_id, device_id, size = read(device, "vendor"), read(device, "device"), read(device, "mem_info_vram_total")
        if vendor_id not in _VENDORS or not (read(device, "class").startswith("03") or size):
            continue
        vendor = _VENDORS[vendor_id]
        name = read(device, "product_name") or _pci_name(vendor_id, device_id) or f"device {vendor_id}:{device_id}"
        name = name if name.startswith(vendor) else f"{vendor} {name}"
        found.append(InstalledGpu(name, vendor, int(size) if size.isdecimal() else None, "sysfs"))
    return found


def _pci_name(vendor_id: str, device_id: str) -> str | None:
    """ "Arc A770" for the entry "DG2 [Arc A770]"."""
    for path in PCI_NAMES:
        with suppress(OSError):
            text = path.read_text(encoding="utf-8", errors="replace")
            entries = re.search(rf"^{vendor_id}  .*\n((?:[\t#].*\n)*)", text, re.MULTILINE)
            if entries and (entry := re.search(rf"^\t{re.escape(device_id)}  (.*)", entries[1], re.MULTILINE)):
                return entry[1].rpartition("[")[2].removesuffix("]")
    return None


def ask_system_profiler() -> list[InstalledGpu]:
    report = json.loads(output_of("system_profiler", "SPDisplaysDataType", "-json"))
    return [gpu for entry in report["SPDisplaysDataType"] for gpu in _of_profile(entry)]


def _of_profile(entry: dict[str, str]) -> Iterator[InstalledGpu]:
    name = entry.get("sppci_model") or entry["_name"]
    size = re.fullmatch(r"(\d+) ([MG])B", entry.get("spdisplays_vram", ""))
    memory = int(size[1]) << (30 if size[2] == "G" else 20) if size else None
    for vendor in ("Apple", *_VENDORS.values()):
        if vendor.lower() in f"{name} {entry.get('spdisplays_vendor')}".lower():
            yield InstalledGpu(name, vendor, memory, "system_profiler")
            return


def ask_registry() -> list[InstalledGpu]:
    adapters = json.loads(output_of("powershell", "-NoProfile", "-NonInteractive", "-Command", _WINDOWS_QUERY))
    found = []
    for adapter in adapters if isinstance(adapters, list) else [adapters]:  # A lone one comes bare.
        vendor = re.search(r"ven_(\w{4})", (adapter.get("MatchingDeviceId") or "").lower())
        size = adapter.get("HardwareInformation.qwMemorySize")
        if isinstance(size, list):  # Some drivers store its bytes.
            size = int.from_bytes(bytes(size), "little")
        if vendor and vendor[1] in _VENDORS:
            found.append(
                InstalledGpu(str(adapter["DriverDesc"]), _VENDORS[vendor[1]], int(size or 0) or None, "registry")
            )
    return found


_DETECTORS: dict[str, tuple[Detector, ...]] = {
    "linux": (ask_nvidia_smi, read_sysfs),
    "darwin": (ask_system_profiler,),
    "win32": (ask_nvidia_smi, ask_registry),
}
