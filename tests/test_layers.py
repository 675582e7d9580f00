import re
from pathlib import Path

NATIVE = Path(__file__).parents[1] / "native"
LAYERS = [
    "base",
    "quant",
    "gguf",
    "graph",
    "backends",
    "text",
    "sampling",
    "memory",
    "model",
    "media",
    "runtime",
    "capi",
]


def test_a_layer_includes_only_those_before_it():
    includes = [
        (path.relative_to(NATIVE), included)
        for path in [*NATIVE.rglob("*.h"), *NATIVE.rglob("*.cpp")]
        for included in re.findall(r'^#include "(\w+)/', path.read_text(encoding="utf-8"), re.MULTILINE)
    ]
    assert includes
    assert [(path, layer) for path, layer in includes if LAYERS.index(layer) > LAYERS.index(path.parts[0])] == []
