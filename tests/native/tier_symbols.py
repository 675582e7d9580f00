#!/usr/bin/env python3
"""Fails if a tier's library defines anything but its table: the linker might use that copy on any machine."""

import re
import subprocess
import sys

for library in sys.argv[1:]:
    table = subprocess.check_output(["nm", "--defined-only", "--extern-only", "--demangle", library], text=True)
    names = re.findall(r"^[0-9a-f]+ \w (.*)", table, re.MULTILINE)
    if "baseline" not in library and (len(names) != 1 or not names[0].endswith("::kernels()")):
        sys.exit(f"{library} defines {names}")
