#!/usr/bin/env python3
"""Writes the C++ file that puts fatbins into the plug-in: embed.py SYSTEM OUTPUT FATBIN..."""

import hashlib
import json
import sys
from pathlib import Path


def include(symbol: str, fatbin: Path, system: str) -> str:
    # The assembler reads the file, far faster than a compiler reads an array. The hash is for compilers' caches.
    path = json.dumps(fatbin.as_posix(), ensure_ascii=False)
    if system == "windows":  # Its assembler has no stack of sections, and its symbols are hidden anyway.
        begin, end = '.section .rdata, "dr"', ".text"
    else:
        begin, end = f".pushsection .rodata\n.hidden {symbol}", ".popsection"
    return f"""
// {hashlib.sha256(fatbin.read_bytes()).hexdigest()}
asm(R"({begin}
.balign 64
.globl {symbol}
{symbol}: .incbin {path}
{end})");
extern "C" const char {symbol}[];
"""


def main(system: str, output: str, *fatbins: str) -> None:
    symbols = {f"llama_fatbin_{index}": Path(fatbin) for index, fatbin in enumerate(fatbins)}
    text = f"""// Made by embed.py.
#include "backends/cuda/modules.h"
{"".join(include(symbol, fatbin, system) for symbol, fatbin in symbols.items())}
std::span<const void* const> llama::cuda::fatbins() {{
    static const void* const all[] = {{{", ".join(symbols)}}};
    return all;
}}
"""
    Path(output).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
