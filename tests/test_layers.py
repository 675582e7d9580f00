"""The order of the Python package's modules. test_native_layers.py holds that of the core."""

import re
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "llama"
PYTHON_LAYERS = [
    *("errors", "_exit", "_forks", "_arguments", "_sizes", "_text", "_json_schema", "_owner", "_local_ray", "_native"),
    *("_settings", "_placement", "_sampler_options", "traffic", "hardware"),
    *("convert", "gguf", "media", "constraints", "chat", "embedding_inputs", "embedding"),
    *("model", "adapter", "sampler", "speculation", "generation", "context", "engine", "tools", "__init__"),
    *("mcp", "fit", "compat", "ray_data", "server", "cli", "__main__"),
]


def layers_imported_by(path):
    """Late imports count too, and so do those for types."""
    text = path.read_text(encoding="utf-8")
    yield from re.findall(r"^ *(?:from|c?import) llama\.(\w+)", text, re.MULTILINE)
    for names in re.findall(r"^ *(?:from llama import (.+)|import llama$)", text, re.MULTILINE):
        yield from (name if name in PYTHON_LAYERS else "__init__" for name in names.split(", "))


def test_a_python_layer_imports_only_those_before_it():
    imports = [
        (path.relative_to(PACKAGE).with_suffix(""), layer)
        for path in PACKAGE.rglob("*")
        if path.suffix in (".py", ".pyi", ".pyx", ".pxd")
        for layer in layers_imported_by(path)
    ]
    assert imports
    rank = PYTHON_LAYERS.index
    assert [(path, layer) for path, layer in imports if rank(layer) > rank(path.parts[0])] == []
