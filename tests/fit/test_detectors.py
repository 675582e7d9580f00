"""The detectors, on outputs in the forms that each system's tools give."""

import json
import os
import sys

import pytest

from llama.fit import detectors, system
from llama.fit.detectors import InstalledGpu, installed_gpus

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are shell scripts")

GIB = 2**30


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Puts a program first on the path."""
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def install(name, output="", then=""):
        (tmp_path / f"{name}.txt").write_text(output)
        (tmp_path / name).write_text(f'#!/bin/sh\ncat "$0.txt"\n{then}\n')
        (tmp_path / name).chmod(0o755)

    return install


@pytest.fixture
def pci(tmp_path, monkeypatch):
    devices = {
        "0000:00:00.0": {"vendor": "0x8086", "device": "0x4660", "class": "0x060000"},
        "0000:01:00.0": {"vendor": "0x10de", "device": "0x2684", "class": "0x030000"},
        "0000:03:00.0": {"vendor": "0x1002", "device": "0x744c", "class": "0x030000", "mem_info_vram_total": 24 * GIB},
        "0000:03:00.1": {"vendor": "0x1002", "device": "0xab30", "class": "0x040300"},
        "0000:04:00.0": {"vendor": "0x8086", "device": "0x56a0", "class": "0x030000"},
        "0000:05:00.0": {"vendor": "0x1a03", "device": "0x2000", "class": "0x030000"},
    }
    for address, files in devices.items():
        (tmp_path / "pci" / address).mkdir(parents=True)
        for name, value in files.items():
            (tmp_path / "pci" / address / name).write_text(f"{value}\n")
    (tmp_path / "pci.ids").write_text(
        "1002  Advanced Micro Devices, Inc. [AMD/ATI]\n\t744c  Navi 31 [Radeon RX 7900 XT/7900 XTX]\n"
        "10de  NVIDIA Corporation\n\t56a0  Another vendor's\n"
        "8086  Intel Corporation\n# A comment\n\t56a0  DG2 [Arc A770]\n\t\t172f 3937  A board\n"
    )
    monkeypatch.setattr(detectors, "PCI_DEVICES", tmp_path / "pci")
    monkeypatch.setattr(detectors, "PCI_NAMES", (tmp_path / "absent", tmp_path / "pci.ids"))


LINUX = detectors.ask_nvidia_smi, detectors.read_sysfs
OTHERS = [
    InstalledGpu("AMD Radeon RX 7900 XT/7900 XTX", "AMD", 24 * GIB, "sysfs"),
    InstalledGpu("Intel Arc A770", "Intel", None, "sysfs"),
]


@pytest.mark.usefixtures("pci")
def test_linux(program):
    program("nvidia-smi", "NVIDIA GeForce RTX 4090, 24564\nNVIDIA GB10, [N/A]\n")
    assert installed_gpus(LINUX) == [
        InstalledGpu("NVIDIA GeForce RTX 4090", "NVIDIA", 24564 << 20, "nvidia-smi"),
        InstalledGpu("NVIDIA GB10", "NVIDIA", None, "nvidia-smi"),
        *OTHERS,
    ]


@pytest.mark.usefixtures("pci")
@pytest.mark.parametrize(
    ("output", "then"), [("NVIDIA-SMI has failed", "exit 9"), ("No devices were found", ""), ("", "exec sleep 60")]
)
def test_a_detector_that_fails_or_hangs_is_skipped(program, monkeypatch, output, then):
    monkeypatch.setattr(system, "PATIENCE_SECONDS", 0.3)
    program("nvidia-smi", output, then)
    assert installed_gpus(LINUX) == [InstalledGpu("NVIDIA device 10de:2684", "NVIDIA", None, "sysfs"), *OTHERS]


def test_macos(program):
    displays = [
        {"_name": "Apple M2 Max", "sppci_model": "Apple M2 Max", "spdisplays_vendor": "sppci_vendor_Apple"},
        {"sppci_model": "Radeon Pro 5500M", "spdisplays_vendor": "sppci_vendor_amd", "spdisplays_vram": "8 GB"},
        {"sppci_model": "Intel UHD Graphics 630", "spdisplays_vram_shared": "1536 MB"},
    ]
    program("system_profiler", json.dumps({"SPDisplaysDataType": displays}))
    found = installed_gpus([detectors.ask_system_profiler])
    assert [(gpu.vendor, gpu.memory_bytes) for gpu in found] == [("Apple", None), ("AMD", 8 * GIB), ("Intel", None)]


def test_windows(program):
    def adapter(name, device, size):
        return {"DriverDesc": name, "MatchingDeviceId": device, "HardwareInformation.qwMemorySize": size}

    adapters = [
        adapter("AMD Radeon RX 7900 XTX", r"PCI\VEN_1002&DEV_744C&REV_C8", 24 * GIB),
        adapter("Intel(R) Arc(TM) A770 Graphics", r"pci\ven_8086&dev_56a0", [0, 0, 0, 0, 4, 0, 0, 0]),
        adapter("Microsoft Remote Display Adapter", "RdpIdd_IndirectDisplay", None),
        adapter(None, None, None),
    ]
    program("powershell", json.dumps(adapters))
    found = installed_gpus([detectors.ask_registry])
    assert [(gpu.vendor, gpu.memory_bytes) for gpu in found] == [("AMD", 24 * GIB), ("Intel", 16 * GIB)]
    program("powershell", json.dumps(adapters[0]))
    assert installed_gpus([detectors.ask_registry]) == found[:1]


@pytest.mark.parametrize("output", ["", "<html>", "[1]", "null", '{"SPDisplaysDataType": [{}]}'])
def test_an_answer_of_another_form_finds_nothing(program, output):
    program("system_profiler", output)
    program("powershell", output)
    assert installed_gpus([detectors.ask_system_profiler, detectors.ask_registry]) == []


def test_instruction_sets():
    assert system.sets_in_cpuinfo("model\t: 2\nflags\t\t: fpu avx2 fma avx512fx\n") == ["fma", "avx2"]
    assert system.sets_in_cpuinfo("Features\t: fp asimd asimddp i8mm\n") == ["asimd", "asimddp", "i8mm"]
    assert system.sets_in_cpuinfo("") == []
    sysctl = "hw.optional.arm.FEAT_DotProd: 1\nhw.optional.arm.FEAT_I8MM: 1\nhw.optional.arm.FEAT_SME: 0\n"
    assert system.sets_in_sysctl(sysctl + "hw.optional.neon: 1\n") == ["asimd", "asimddp", "i8mm"]
