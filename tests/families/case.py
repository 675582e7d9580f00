"""A case is a tiny model of one family. Its weights come from a seed, so only their names and shapes are stored."""

import importlib
import json
import math
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from families.tasks import Decoder
from support.checkpoints import TOKENS, write_tokenizer

HERE = Path(__file__).parent

# The settings that most families share.
SMALL = {
    "vocab_size": len(TOKENS),
    "bos_token_id": TOKENS.index("<|endoftext|>"),
    "eos_token_id": TOKENS.index("<|im_end|>"),
    "pad_token_id": None,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}


@dataclass(frozen=True)
class Case:
    config: Mapping  # config.json, word for word
    # Changes to the config that each turn one feature off. The logits must move, or they could not reveal its absence.
    controls: Sequence[Mapping] = ()
    # For tensors whose names contain a pattern: a function from noise of unit spread to their values.
    weights: Mapping[str, Callable] = field(default_factory=dict)
    # Turns the {name: shape} that transformers saves into what is published, where the two differ.
    layout: Callable = dict
    # Writes the tokenizer, and whatever else the folder needs.
    write_files: Callable = write_tokenizer
    task: Decoder = field(default_factory=Decoder)
    seed: int = 0  # Another one avoids a near tie between experts.
    tolerance: float = 5e-3  # The weights are F32, but both engines keep K and V in F16.
    llama_cpp_tolerance: float | None = None  # where it computes less exactly
    llama_cpp_differs: str = ""  # why it cannot match at all

    def tensor(self, name, shape):
        """By default large enough that attention is selective, with norms and biases far from neutral."""
        # numpy keeps the raw stream the same in every version, but not its distributions.
        bits = np.random.PCG64([self.seed, zlib.crc32(name.encode())]).random_raw(math.prod(shape))
        noise = (((bits >> 48) / 2**15 - 1) * math.sqrt(3)).reshape(shape)
        if rule := next((rule for pattern, rule in self.weights.items() if re.search(pattern, name)), None):
            values = rule(noise)
        elif name.endswith("bias"):
            values = 0.3 * noise
        else:
            values = noise / math.sqrt(shape[-1]) if len(shape) > 1 else 1 + 0.3 * noise
        return np.asarray(values, np.float32 if values.dtype.kind == "f" else None, order="C")

    def write_checkpoint(self, folder, shapes):
        folder.mkdir(parents=True, exist_ok=True)
        write_config(folder, self.config)
        tensors = {name: self.tensor(name, shape) for name, shape in shapes.items()}
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        self.write_files(folder)
        return folder


def overlaid(config, change):
    """A change to a multimodal model is one to its text model."""
    if "text_config" in config:
        return config | {"text_config": config["text_config"] | change}
    return config | change


def write_config(folder, config):
    (folder / "config.json").write_text(json.dumps(config))


def all_cases():
    modules = (importlib.import_module(f"families.cases.{path.stem}") for path in sorted(HERE.glob("cases/*.py")))
    return {name: case for module in modules for name, case in module.CASES.items()}


def fixture_path(name):
    return HERE / "fixtures" / f"{name}.json"


def read_fixture(name):
    return json.loads(fixture_path(name).read_text())


def sample(outputs):
    """What a fixture keeps: up to 12 rows and 32 columns, evenly spread from the first to the last."""
    rows, columns = (
        np.linspace(0, size - 1, min(size, most)).astype(int)
        for size, most in zip(outputs.shape, (12, 32), strict=True)
    )
    return outputs[np.ix_(rows, columns)]


def worst_error(outputs, expected):
    """The relative RMS error, against a sample, of the row where it is highest."""
    return float((np.linalg.norm(sample(outputs) - expected, axis=-1) / np.linalg.norm(expected, axis=-1)).max())
