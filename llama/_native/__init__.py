"""Cython bindings of llama.h, one module a job. The library and its headers are installed here too."""

import sys
from pathlib import Path

# In a checkout this folder hides the installed one, which alone has the compiled files: search that as well.
__path__ += [str(folder) for entry in sys.path if (folder := Path(entry, "llama", "_native")).is_dir()]
