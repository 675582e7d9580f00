"""What the operating system says of the CPU, its load and the disk."""

import ctypes
import logging
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from llama.convert.cache import cache_root

logger = logging.getLogger(__name__)

PATIENCE_SECONDS = 10

# The extensions that matter to the kernels, as Linux names them.
_INSTRUCTION_SETS = (
    *("sse4_2", "avx", "f16c", "fma", "avx2", "avx_vnni", "avx512f", "avx512bw", "avx512_vnni", "avx512_bf16"),
    *("amx_int8", "asimd", "asimddp", "i8mm", "bf16", "sve", "sve2", "sme"),
)
_APPLE_NAMES = {"neon": "asimd", "AdvSIMD": "asimd", "FEAT_DotProd": "asimddp", "avx1_0": "avx", "avx2_0": "avx2"}
# The arguments of IsProcessorFeaturePresent.
_WINDOWS_FEATURES = {"sse4_2": 38, "avx": 39, "avx2": 40, "avx512f": 41, "asimd": 19, "asimddp": 43}


def output_of(*command: str) -> str:
    """Raises OSError or SubprocessError if the program is absent, fails or hangs."""
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, timeout=PATIENCE_SECONDS, check=True
    ).stdout.decode("utf-8-sig", "replace")


def instruction_sets() -> list[str]:
    """Empty if the system does not tell."""
    try:
        if sys.platform == "win32":
            is_present = ctypes.windll.kernel32.IsProcessorFeaturePresent
            return [name for name, number in _WINDOWS_FEATURES.items() if is_present(number)]
        elif sys.platform == "darwin":  # noqa: RET505 (as type checkers need it)
            return sets_in_sysctl(output_of("sysctl", "hw.optional"))
        else:
            return sets_in_cpuinfo(Path("/proc/cpuinfo").read_text(encoding="utf-8", errors="replace"))
    except (OSError, subprocess.SubprocessError) as error:
        logger.debug("the CPU's instruction sets are unknown: %s", error)
        return []


def sets_in_cpuinfo(text: str) -> list[str]:
    line = re.search(r"^(?:flags|Features)\s*:(.*)", text, re.MULTILINE)
    return [name for name in _INSTRUCTION_SETS if line and name in line[1].split()]


def sets_in_sysctl(text: str) -> list[str]:
    keys = re.findall(r"^hw\.optional\.(?:arm\.)?(\w+): 1$", text, re.MULTILINE)
    present = {_APPLE_NAMES.get(key, key.removeprefix("FEAT_").lower()) for key in keys}
    return [name for name in _INSTRUCTION_SETS if name in present]


def seconds_waited_for_a_core() -> float:
    """By this thread so far. Only Linux tells."""
    try:
        return int(Path("/proc/thread-self/schedstat").read_bytes().split()[1]) / 1e9
    except (OSError, ValueError, IndexError):
        return 0


def free_disk() -> int | None:
    """The bytes that are free where the cache is, or will be."""
    try:
        root = cache_root()
        return shutil.disk_usage(next(filter(os.path.exists, (root, *root.parents)), root)).free
    except (OSError, RuntimeError):  # the latter if there is no home
        return None
