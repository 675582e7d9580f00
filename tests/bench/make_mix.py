"""Makes a file with a model's sizes in any mix of types, for measuring speed.

It takes seconds, because it encodes only the first rows of each matrix and repeats them. What it writes is nonsense.
"""

import argparse
import re
from pathlib import Path

import numpy as np
from harness import existing_file, positive_count

from llama import gguf
from llama._native.quantize import file_types
from llama.tools.quantize import quantize

ROWS = 16


def repeated(tensor, type_name):
    columns = tensor.shape[-1]
    rows = tensor.data.reshape(np.prod(tensor.shape[:-1]), -1)
    first = gguf.Tensor(tensor.type, (len(rows[:ROWS]), columns), rows[:ROWS]).decode()
    encoded = gguf.encode(first, type_name, importance=np.ones(columns)).data.reshape(len(first), -1)
    return gguf.Tensor(type_name, tensor.shape, encoded[np.arange(len(rows)) % len(first)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=existing_file, metavar="F16.gguf")
    parser.add_argument("output", type=Path, help="the GGUF file to write")
    parser.add_argument("type", help="a weight type or a mix")
    parser.add_argument("--layers", type=positive_count, help="keep only this many, evenly spaced")
    options = parser.parse_args()
    planned = quantize(options.model, None, options.type, dry_run=True)
    types = planned.tensor_types
    source = gguf.read(options.model)
    count_key = f"{source.metadata['general.architecture']}.block_count"
    n_layers = int(source.metadata[count_key])
    n_kept = min(options.layers or n_layers, n_layers)
    places = {str((2 * i + 1) * n_layers // (2 * n_kept)): i for i in range(n_kept)}

    tensors = {}
    for name, tensor in source.tensors.items():
        layer = re.match(r"blk\.(\d+)(.*)", name)
        if not layer or layer[1] in places:
            new_name = f"blk.{places[layer[1]]}{layer[2]}" if layer else name
            tensors[new_name] = tensor if types[name] == tensor.type else repeated(tensor, types[name])
    changes = {count_key: n_kept, "general.quantization_version": 2, "general.file_type": file_types()[planned.mix]}
    gguf.write(options.output, source.metadata | changes, tensors)


if __name__ == "__main__":
    main()
