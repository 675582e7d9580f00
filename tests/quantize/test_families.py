"""Calibration knows no family, so each must work."""

import numpy as np
import pytest

from families.case import all_cases
from families.conftest import converted  # noqa: F401 (a fixture)
from llama._native.quantize import Recipe

CASES = all_cases()


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_every_family_fits_a_size_and_stays_close(name, converted, out):  # noqa: F811
    source, task, recipe = converted(name), CASES[name].task, Recipe("Q5_1", allow_requantize=True, n_threads=1)
    size = recipe.plan(source).file_size()
    recipe.calibrate(np.random.default_rng(0).integers(3, 60, (8, 32)), size)
    recipe.run(source, out, None)
    assert out.stat().st_size <= size
    outputs, exact = task.ours(out), task.ours(source)
    # The median, because rounding tips a few choices of experts.
    assert np.median(np.linalg.norm(outputs - exact, axis=-1) / np.linalg.norm(exact, axis=-1)) < 0.3
