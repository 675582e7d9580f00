#!/usr/bin/env python3
"""Writes the C++ file that puts fatbins into the plug-in: embed.py OUTPUT FATBIN..."""

import hashlib
import json
import sys
from pathlib import Path


def include(symbol: str, fatbin: Path) -> str:
    # The assembler reads the file, far faster than a compiler reads an array. The hash is for compilers' caches.
    path = json.dumps(str(fatbin), ensure_ascii=False)
    return f"""
// {hashlib.sha256(fatbin.read_bytes()).hexdigest()}
asm(R"(.pushsection .rodata
.balign 64
.globl {symbol}
.hidden {symbol}
{symbol}: .incbin {path}
.popsection)");
extern "C" [[gnu::visibility("hidden")]] const char {symbol}[];
"""


def main(output: str, *fatbins: str) -> None:
    symbols = {f"llama_fatbin_{index}": Path(fatbin) for index, fatbin in enumerate(fatbins)}
    Path(output).write_text(f"""// Made by embed.py.
#include "backends/cuda/modules.h"
{"".join(include(symbol, fatbin) for symbol, fatbin in symbols.items())}
std::span<const void* const> llama::cuda::fatbins() {{
    static const void* const all[] = {{{", ".join(symbols)}}};
    return all;
}}
""")


if __name__ == "__main__":
    main(*sys.argv[1:])
