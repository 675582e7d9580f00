"""Writes a tiny model for the checks. Usage: python write_model.py MODEL. It needs the gguf package."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from support.tiny_models import write_tiny_model

    write_tiny_model(sys.argv[1], weight_type="mixed")
