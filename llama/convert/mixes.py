"""The named mixes of weight types, and writing a model in one."""

from pathlib import Path
from typing import TYPE_CHECKING

from llama.convert.progress import byte_progress
from llama.convert.quants import normal_quant

if TYPE_CHECKING:
    from llama._native.quantize import Recipe

ALIASES = {"Q3_K": "Q3_K_M", "Q4_K": "Q4_K_M", "Q5_K": "Q5_K_M"}


def known() -> dict[str, bool]:
    """The name of each mix, and whether it needs an importance matrix."""
    from llama._native.quantize import mixes

    return mixes()


def usual_name(mix: str) -> str:
    mix = normal_quant(mix)
    return ALIASES.get(mix, mix)


def write_quantized(recipe: "Recipe", source: Path, output: Path, name: str, *, progress: bool) -> None:
    total = recipe.plan(source).file_size()
    done = 0.0
    with byte_progress(f"Quantizing {name} to {recipe.mix}", total, shown=progress) as advance:

        def report(share: float) -> None:
            nonlocal done
            advance((share - done) * total)
            done = share

        recipe.run(source, output, report)
