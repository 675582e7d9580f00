#!/usr/bin/env python3
"""Asks nvcc what the build needs to know: toolkit.py NVCC ARCHITECTURES.

Prints the folder of cuda.h, and then a line of flags that choose the code to generate. If this nvcc cannot build
the kernels, it says why and exits with 1. If the architectures are wrong, it exits with 2.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

OLDEST = 75
OLDEST_TOOLKIT = 12, 4  # for __maxnreg__
ALL = ["75", "80", "86", "89", "90a", "100", "120"]
# The first runs on any GPU, and the second lets kernels overlap on those that can.
PORTABLE = ["75", "90"]


def stop(status: int, reason: str) -> NoReturn:
    print(reason, file=sys.stderr)
    sys.exit(status)


def output_of(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


def check_version(nvcc: str) -> None:
    release = re.search(r"release (\d+)\.(\d+)", output_of(nvcc, "--version"))
    if release and tuple(map(int, release.groups())) < OLDEST_TOOLKIT:
        stop(1, "nvcc is of {}, and the kernels need CUDA {}.{} or later".format(release[0], *OLDEST_TOOLKIT))


def header_folder(nvcc: str) -> Path:
    """Also shows that nvcc accepts the host's compiler."""
    with tempfile.TemporaryDirectory() as folder:
        source, rule = Path(folder, "probe.cu"), Path(folder, "probe.d")
        source.write_text("#include <cuda.h>\n#include <cuda_fp16.h>\n")
        try:
            output_of(
                nvcc, "-std=c++20", "-arch=compute_75", "-ptx", "-MD", "-MF", str(rule), "-odir", folder, str(source)
            )
        except subprocess.CalledProcessError as error:
            stop(1, f"nvcc cannot compile C++20 here: {error.stderr.strip()}")
        [header, *_] = re.findall(r"((?:\\ |\S)+/cuda\.h)\s", rule.read_text())
    return Path(header.replace("\\ ", " ")).parent.resolve()


def installed_gpus() -> list[str]:
    try:
        listed = output_of("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    except (OSError, subprocess.SubprocessError):
        return []
    found = {major + minor for major, minor in re.findall(r"^(\d+)\.(\d)$", listed, re.MULTILINE)}
    return ["90a" if name == "90" else name for name in sorted(found)]


def number(architecture: str) -> int:
    return int(architecture.rstrip("af"))


def choose(wanted: str, known: set[int]) -> tuple[list[str], list[str]]:
    """The architectures to make machine code for, and those to keep PTX for."""
    if wanted == "all":
        return [name for name in ALL if number(name) in known], PORTABLE
    if wanted == "auto":
        installed = installed_gpus()
        machine = [name for name in installed if number(name) in known]
        return machine, PORTABLE[:1] if machine and machine == installed else PORTABLE
    listed = re.split(r"[,; ]+", wanted.strip())
    for name in listed:
        if not re.fullmatch(r"\d+[af]?", name) or number(name) not in known:
            choices = ", ".join(map(str, sorted(known)))
            stop(2, f"nvidia_architectures must be auto, all, or a list from {choices}, not {name!r}")
    return listed, [max(listed, key=number)]


def main(nvcc: str, wanted: str) -> None:
    check_version(nvcc)
    print(header_folder(nvcc))
    known = {int(digits) for digits in re.findall(r"sm_(\d+)", output_of(nvcc, "--list-gpu-code"))}
    machine, ptx = choose(wanted, {each for each in known if each >= OLDEST})
    codes = [(name, "sm") for name in dict.fromkeys(machine)] + [(name, "compute") for name in ptx]
    print(*(f"-gencode=arch=compute_{name},code={kind}_{name}" for name, kind in codes))


if __name__ == "__main__":
    main(*sys.argv[1:])
