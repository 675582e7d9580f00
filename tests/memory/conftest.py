from functools import cache

import pytest

import llama
from capi.binding import c
from capi.session import load_model
from families.conftest import converted  # noqa: F401
from memory.kinds import FAMILY_OF, WINDOWED, write_small_model


@pytest.fixture(scope="session")
def path_of(tmp_path_factory, converted):  # noqa: F811
    """A model's file, by its kind of memory or by the name of a family's case. "one layer" has no second."""
    folder = tmp_path_factory.mktemp("kinds")
    own = {"full": {}, "window": WINDOWED, "one layer": {"n_layer": 1}, "one windowed layer": {"n_layer": 1} | WINDOWED}

    @cache
    def path(kind):
        if kind in own:
            return write_small_model(folder / f"{kind}.gguf", **own[kind])
        return converted(FAMILY_OF.get(kind, kind))

    return path


@pytest.fixture(scope="session")
def model_of(path_of):
    return cache(lambda kind: llama.Model(path_of(kind)))


@pytest.fixture(scope="session")
def c_model_of(path_of):
    handles = []

    @cache
    def load(kind):
        handles.append(load_model(path_of(kind)))
        return handles[-1]

    yield load
    for handle in handles:
        c.model_free(handle)
