"""`llama config`: how to build a C or C++ program against the library in this package."""

import shlex
import sys
from importlib import resources
from pathlib import Path
from typing import Annotated

from typer import Option

from llama import _native
from llama.cli.parsing import UsageError

LIBRARY = "libllama-engine.1.dylib" if sys.platform == "darwin" else "libllama-engine.so.1"


def config(
    cflags: Annotated[bool, Option("--cflags", help="Print the compiler's flags.")] = False,
    libs: Annotated[bool, Option("--libs", help="Print the linker's flags.")] = False,
) -> None:
    """Print the flags that build a C or C++ program with the library."""
    if not (cflags or libs):
        raise UsageError("give --cflags, --libs or both")
    flags = []
    if cflags:
        flags.append(f"-I{_installed('include/llama.h').parent}")
    if libs:
        # By its path, since a wheel cannot hold the unversioned link that -l looks for.
        library = _installed(LIBRARY)
        flags += [str(library), f"-Wl,-rpath,{library.parent}"]
    print(shlex.join(flags))


def _installed(name: str) -> Path:
    for folder in _native.__path__:
        if (path := Path(folder, name)).is_file():
            return path.absolute()
    # An editable install has no such folder: its files are spread over the source and build trees.
    return Path(str(resources.files(_native).joinpath(*name.split("/"))))
