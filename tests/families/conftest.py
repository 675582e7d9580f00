from functools import cache

import pytest

from families.case import all_cases, read_fixture
from llama.convert import convert


@pytest.fixture(scope="session")
def converted(tmp_path_factory):
    """Gives a case's GGUF file by its name. The checkpoint is the folder beside it, with the same stem."""
    folder, cases = tmp_path_factory.mktemp("families"), all_cases()

    @cache
    def path_of(name):
        checkpoint = cases[name].write_checkpoint(folder / name, read_fixture(name)["shapes"])
        return convert(checkpoint, folder / f"{name}.gguf", "f32", progress=False)

    return path_of
