"""Writes codebook_entries.inc. The codebooks are part of GGUF's IQ formats; this reads them from the gguf package."""

from importlib.metadata import version
from pathlib import Path

import numpy as np
from gguf import quants

BOOKS = {
    "iq1": quants.IQ1_S,
    "iq2_xxs": quants.IQ2_XXS,
    "iq2_xs": quants.IQ2_XS,
    "iq2_s": quants.IQ2_S,
    "iq3_xxs": quants.IQ3_XXS,
    "iq3_s": quants.IQ3_S,
}

lines = [f"// Made by make_codebooks.py from the formats' definitions in the gguf package {version('gguf')}."]
for name, kind in BOOKS.items():
    kind.init_grid()
    levels = np.searchsorted(kind.grid_map, kind.grid.reshape(kind.grid_shape))
    weight = np.arange(levels.shape[1])
    entries = [f"0x{entry:08x}," for entry in (levels << (weight % 4 * 8 + weight // 4 * 4)).sum(axis=1)]
    lines += ["", f"const uint32_t {name}_entries[{len(entries)}] = {{"]
    lines += ["    " + " ".join(entries[i : i + 8]) for i in range(0, len(entries), 8)]
    lines += ["};"]
Path(__file__).with_name("codebook_entries.inc").write_text("\n".join(lines) + "\n", encoding="ascii")
