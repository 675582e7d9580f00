"""Cython bindings of llama.h, one module a job. The library and its headers are installed here too."""

import os
import sys

# In a checkout this folder hides the installed one, which alone has the compiled files: search that as well.
# Unlike Path.is_dir, isdir passes over a folder that may not be read.
__path__ += filter(os.path.isdir, (f"{entry or os.curdir}/llama/_native" for entry in sys.path))
