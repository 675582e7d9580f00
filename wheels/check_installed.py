"""Checks an installed wheel. Usage: python check_installed.py WHEEL MODEL [PLUG_IN...], in a scratch folder."""

import ctypes
import importlib
import importlib.metadata
import os
import pkgutil
import shlex
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import llama

COMMAND = Path(sys.executable).with_name("llama")
NATIVE = Path(llama.__file__).parent / "_native"
MOST_BYTES = 100_000_000  # What PyPI takes.
NOT_TO_IMPORT = ("llama.__main__", "llama._native.libllama-engine-")  # The GPU plug-ins pass for modules.
NEED_EXTRAS = ("llama._local_ray", "llama.mcp.", "llama.ray_data", "llama.server.")
PROGRAM = "#include <llama.h>\n#include <stdio.h>\nint main(void) { return puts(llama_version()) < 0; }\n"


def output(*command):
    return subprocess.check_output(command, text=True, errors="replace")


def check_contents(wheel):
    assert "-cp311-abi3-" in wheel.name or sysconfig.get_config_var("Py_GIL_DISABLED"), wheel.name
    assert wheel.stat().st_size < MOST_BYTES
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {"llama/py.typed", "llama/_native/include/llama.h", "llama/_native/include/llama-cpp.h"} <= set(names)
    assert "llama/_native/pkgconfig/llama-engine.pc" in names
    strays = [name for name in names if name.endswith((".pyx", ".pxd", ".pyc", ".a", "meson.build"))]
    strays = [name for name in strays if not name.endswith(".dll.a")]  # What Windows programs link.
    assert not strays, strays


def check_python(model):
    assert Path(llama.__file__).is_relative_to(sys.prefix), llama.__file__
    assert llama.__version__ == importlib.metadata.version("llama-engine")
    for module in pkgutil.walk_packages(llama.__path__, "llama."):
        if not module.name.startswith(NOT_TO_IMPORT + NEED_EXTRAS):
            importlib.import_module(module.name)
    reply = output(COMMAND, "cli", "-m", model, "-p", "Hi", "-n", "4", "--temp", "0")
    assert reply.endswith("\n"), reply
    assert output(COMMAND, "tokenize", "-m", model, "-p", "Hi", "--ids") == "[72, 105]\n"
    refusal = subprocess.run([COMMAND, "serve", "-m", model], capture_output=True, text=True, check=False).stderr
    assert refusal.count("\n") == 1, refusal
    assert "server extra" in refusal, refusal


def check_c():
    Path("version.c").write_text(PROGRAM)
    os.environ["PKG_CONFIG_PATH"] = output(COMMAND, "config", "--pkgconfigdir").strip()
    os.environ["PATH"] += f"{os.pathsep}{NATIVE}"  # Where Windows looks for the library.
    askers = [[COMMAND, "config"], *([["pkg-config", "llama-engine"]] if shutil.which("pkg-config") else [])]
    for asker in askers:
        output("cc", "version.c", "-o", "version", *shlex.split(output(*asker, "--cflags", "--libs")))
        assert output("./version").strip() == llama.__version__


def check_exports():
    library = NATIVE / "libllama-engine.so.1"
    symbols = [line.split()[-1] for line in output("nm", "--dynamic", "--defined-only", library).splitlines()]
    symbols.remove("LLAMA_ENGINE_1")
    assert "llama_decode@@LLAMA_ENGINE_1" in symbols
    strays = [name for name in symbols if not (name.startswith("llama_") and name.endswith("@@LLAMA_ENGINE_1"))]
    assert not strays, strays
    assert "python" not in output("readelf", "--dynamic", library).partition("(SONAME)")[0]


def check_plug_ins(names):
    """Each must load on a machine that has no driver."""
    for name in names:
        module = NATIVE / f"libllama-engine-{name}.{'dll' if sys.platform == 'win32' else 'so'}"
        if sys.platform == "linux":
            symbols = output("nm", "--dynamic", "--defined-only", module).splitlines()
            assert [line.split()[-1] for line in symbols] == ["llama_gpu_driver"]
            needed = [line for line in output("readelf", "--dynamic", module).splitlines() if "(NEEDED)" in line]
            assert not [line for line in needed if "cuda" in line or "vulkan" in line], needed
        find_driver = ctypes.CDLL(str(module)).llama_gpu_driver
        find_driver.restype = ctypes.c_void_p
        assert find_driver(llama.__version__.encode()), name


if __name__ == "__main__":
    check_contents(Path(sys.argv[1]))
    check_python(sys.argv[2])
    check_c()
    check_plug_ins(sys.argv[3:])
    if sys.platform == "linux":
        check_exports()
    print("The wheel is sound.")
