import pytest

from load.test_load import bench, mock  # noqa: F401
from tools.conftest import experts_path  # noqa: F401


@pytest.fixture
def write(tmp_path):
    def write(text):
        (path := tmp_path / "plan.toml").write_text(text, encoding="utf-8")
        return path

    return write
