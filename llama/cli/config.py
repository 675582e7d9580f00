"""`llama config`: how to build a C or C++ program against the library in this package."""

import shlex
import sys
from importlib import resources
from pathlib import Path
from typing import Annotated

from typer import Option

from llama import _native
from llama.cli.parsing import UsageError

LIBRARY = {"darwin": "libllama-engine.1.dylib", "win32": "libllama-engine-1.dll"}.get(
    sys.platform, "libllama-engine.so.1"
)


def config(
    cflags: Annotated[bool, Option("--cflags", help="Print the compiler's flags.")] = False,
    libs: Annotated[bool, Option("--libs", help="Print the linker's flags.")] = False,
    pkgconfigdir: Annotated[bool, Option("--pkgconfigdir", help="Print the folder for PKG_CONFIG_PATH.")] = False,
) -> None:
    """Print the flags that build a C or C++ program with the library."""
    if pkgconfigdir == (cflags or libs):
        raise UsageError("give --cflags, --libs or both, or else --pkgconfigdir")
    if pkgconfigdir:
        print(_installed("pkgconfig/llama-engine.pc").parent)
        return
    flags = []
    if cflags:
        flags.append(f"-I{_installed('include/llama.h').parent.as_posix()}")
    if libs:
        # By its path, since a wheel cannot hold the unversioned link that -l looks for.
        library = _installed(LIBRARY)
        flags.append(library.as_posix())
        if sys.platform != "win32":
            flags.append(f"-Wl,-rpath,{library.parent}")
    print(shlex.join(flags))


def _installed(name: str) -> Path:
    for folder in _native.__path__:
        if (path := Path(folder, name)).is_file():
            return path.absolute()
    # An editable install has no such folder: its files are spread over the source and build trees.
    return Path(str(resources.files(_native).joinpath(*name.split("/"))))
