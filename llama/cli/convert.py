"""llama convert"""

from enum import StrEnum
from typing import Annotated

import typer


class WeightType(StrEnum):
    F16 = "f16"
    BF16 = "bf16"
    F32 = "f32"
    Q8_0 = "q8_0"


def convert(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A checkpoint folder, or org/repo on Hugging Face.")],
    output: Annotated[str, typer.Option("-o", "--output", "--outfile", metavar="FILE", help="The GGUF file to write.")],
    weight_type: Annotated[
        WeightType, typer.Option("--type", "--outtype", case_sensitive=False, help="How to store the weights.")
    ] = WeightType.F16,
    base: Annotated[
        str | None, typer.Option("--base", metavar="MODEL", help="For a PEFT adapter, its model. It is written as F32.")
    ] = None,
) -> None:
    """Convert a safetensors checkpoint, or a PEFT adapter, to a GGUF file.

    If the model takes images or audio, its projector is written beside it, with "mmproj-" before the name.
    """
    import llama.convert

    if base is None:
        print(llama.convert.convert(source, output, weight_type.value))
    else:
        print(llama.convert.convert_adapter(source, base, output))
