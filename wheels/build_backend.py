"""meson-python, which here also asks for the Slang compiler when the GPU kernels are of use and it can be had.

The package that holds it is large, and has wheels for few systems, so it cannot be a plain requirement.
"""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import mesonpy
from mesonpy import build_sdist

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
]

GPU = Path(__file__).parents[1] / "native" / "backends" / "gpu"
SLANG = (GPU / "requirements.txt").read_text(encoding="utf-8").split()
IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))


def is_at_least(version: str, *oldest: int) -> bool:
    return tuple(int(part) for part in version.split(".")[:2] if part.isdigit()) >= oldest


def slang_has_a_wheel() -> bool:
    if sys.implementation.name != "cpython" or sys.version_info >= (3, 15) or IS_FREE_THREADED:
        return False
    if sys.platform == "darwin":
        return platform.machine() == "arm64" and is_at_least(platform.mac_ver()[0], 26)
    library, version = platform.libc_ver()
    is_64_bit = platform.machine() in ("x86_64", "aarch64") and sys.maxsize > 2**32
    return is_64_bit and library == "glibc" and is_at_least(version, 2, 34)


def has_header(name: str) -> bool:
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    flags = shlex.split(f"{os.environ.get('CPPFLAGS', '')} {os.environ.get('CXXFLAGS', '')}")
    command = [*compiler, *flags, "-E", "-x", "c++", "-"]
    try:
        subprocess.run(command, input=f"#include <{name}>\n".encode(), capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return False
    return True


def has_gpu_tools() -> bool:
    has_nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    return sys.platform == "darwin" or bool(has_nvcc) or has_header("vulkan/vulkan_core.h")


def for_kernels(config_settings: dict[str, str | list[str]] | None) -> list[str]:
    arguments = str((config_settings or {}).get("setup-args", ""))
    if (GPU / "generated").is_dir() or ("features=disabled" in arguments and "=enabled" not in arguments):
        return []
    return SLANG if slang_has_a_wheel() and has_gpu_tools() else []


def for_this_python(config_settings: dict[str, str | list[str]] | None) -> dict[str, str | list[str]]:
    """A free-threaded Python cannot load abi3 modules."""
    settings = dict(config_settings or {})
    if IS_FREE_THREADED:
        given = settings.get("setup-args", [])
        settings["setup-args"] = ["-Dpython.allow_limited_api=false", *([given] if isinstance(given, str) else given)]
    return settings


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    return mesonpy.build_wheel(wheel_directory, for_this_python(config_settings), metadata_directory)


def build_editable(wheel_directory, config_settings=None, metadata_directory=None):
    return mesonpy.build_editable(wheel_directory, for_this_python(config_settings), metadata_directory)


def get_requires_for_build_wheel(config_settings=None):
    return mesonpy.get_requires_for_build_wheel(config_settings) + for_kernels(config_settings)


def get_requires_for_build_editable(config_settings=None):
    return mesonpy.get_requires_for_build_editable(config_settings) + for_kernels(config_settings)


def get_requires_for_build_sdist(config_settings=None):
    return mesonpy.get_requires_for_build_sdist(config_settings) + SLANG
