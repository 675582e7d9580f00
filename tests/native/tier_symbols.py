#!/usr/bin/env python3
"""Fails if a tier's library defines anything outside its namespace: the linker might use that copy on any machine."""

import re
import subprocess
import sys

for library in sys.argv[1:]:
    table = subprocess.check_output(["nm", "--defined-only", "--extern-only", "--demangle", library], text=True)
    # A sanitizer's DW.ref and MinGW's .refptr are only addresses, and __odr_asan is a byte that marks a global.
    names = re.findall(r"^[0-9a-f]+ \w (?!DW\.ref\.|\.refptr\.|__odr_asan)(.*)", table, re.MULTILINE)
    tier = re.search(r"kernels-(\w+)\.a$", library)[1]
    if tier != "baseline" and not (names and all(name.startswith(f"llama::cpu::{tier}::") for name in names)):
        sys.exit(f"{library} defines {names}")
