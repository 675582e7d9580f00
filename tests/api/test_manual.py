import re
import subprocess
import sys
from pathlib import Path

import pytest

MANUAL = Path(__file__).parents[2] / "docs" / "python.md"


@pytest.mark.network
def test_the_examples_run():
    code = "\n".join(re.findall(r"```python\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL))
    assert "light" in subprocess.check_output([sys.executable, "-c", code], text=True)
