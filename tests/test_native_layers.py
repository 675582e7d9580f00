"""The core's layers, in the order that native/meson.build gives, and what each may include."""

import ast
import re
from pathlib import Path, PurePosixPath

import pytest

NATIVE = Path(__file__).parents[1] / "native"
BUILT = re.search(
    r"^layers = (\[.*?\])", (NATIVE / "meson.build").read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
)
LAYERS = [*ast.literal_eval(BUILT[1]), "capi"]
PUBLIC_HEADERS = {path.name for path in NATIVE.with_name("include").glob("*.h")}
INCLUDE = re.compile(r'^\s*#\s*(?:include|import)\s*["<]([^">]+)', re.MULTILINE)


def may_include(layer, header):
    folders = PurePosixPath(header).parent.parts
    if header in PUBLIC_HEADERS:
        return layer == "capi"
    return not folders or folders[0] not in ["..", *LAYERS[LAYERS.index(layer) + 1 :]]


def trespasses(root):
    """In files of any kind, so that no new language goes unchecked."""
    return [
        (path.relative_to(root).as_posix(), header)
        for layer in LAYERS
        for path in sorted((root / layer).rglob("*"))
        if path.is_file()
        for header in INCLUDE.findall(path.read_text(encoding="latin-1"))
        if not may_include(layer, header)
    ]


def test_every_folder_is_a_layer():
    assert {path.name for path in NATIVE.iterdir() if path.is_dir()} == set(LAYERS)


def test_a_layer_includes_only_those_before_it():
    assert trespasses(NATIVE) == []


@pytest.mark.parametrize(
    ("name", "line", "header"),
    [
        ("base/log.cpp", '#include "quant/type.h"', "quant/type.h"),
        ("runtime/context.h", "#include <capi/boundary.h>", "capi/boundary.h"),
        ("backends/cuda/kernels/step.cu", '#  include "model/roles.h"', "model/roles.h"),
        ("backends/metal/driver.mm", '#import "text/vocab.h"', "text/vocab.h"),
        ("graph/graph.h", '#include "../memory/memory.h"', "../memory/memory.h"),
        ("model/model.h", "#include <llama.h>", "llama.h"),
    ],
)
def test_a_trespass_is_found(tmp_path, name, line, header):
    path = tmp_path / name
    path.parent.mkdir(parents=True)
    path.write_text(f'#include <vector>\n#include "base/error.h"\n{line}\n')
    assert trespasses(tmp_path) == [(name, header)]
