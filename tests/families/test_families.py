"""Each family is converted from its checkpoint, and must compute what transformers did."""

import shutil

import numpy as np
import pytest

from families.case import all_cases, read_fixture, worst_error, write_config
from families.tasks import assert_same_bits
from llama.convert import convert
from llama.tools.quantize import quantize

CASES = all_cases()


@pytest.mark.parametrize("name", CASES)
def test_outputs_match_transformers_however_the_work_is_arranged(name, converted):
    case, fixture = CASES[name], read_fixture(name)
    assert fixture["config"] == case.config, "the case has changed: run make_fixtures"
    outputs = case.task.ours(converted(name))
    assert worst_error(outputs, fixture["outputs"]) < case.tolerance
    case.task.check_same_bits(converted(name), outputs)


@pytest.mark.parametrize("name", CASES)
def test_the_config_that_transformers_saves_means_the_same(name, converted, tmp_path):
    """It spells out every default, and uses the newest names."""
    original = converted(name)
    folder = shutil.copytree(original.with_suffix(""), tmp_path / name)
    write_config(folder, read_fixture(name)["saved_config"])
    path = convert(folder, tmp_path / "saved.gguf", "f32", progress=False)
    if path.read_bytes() != original.read_bytes():
        assert_same_bits(CASES[name].task.ours(path), CASES[name].task.ours(original))


@pytest.mark.slow
@pytest.mark.parametrize(("mix", "bound"), [("Q8_0", 0.1), ("Q4_K_M", 0.5)])
@pytest.mark.parametrize("name", CASES)
def test_a_quantized_file_stays_close_and_keeps_its_bits(name, mix, bound, converted, tmp_path):
    task, path = CASES[name].task, tmp_path / "quantized.gguf"
    quantize(converted(name), path, mix, allow_requantize=True, progress=False)
    outputs, exact = task.ours(path), task.ours(converted(name))
    # The median, because rounding tips a few choices of experts.
    assert np.median(np.linalg.norm(outputs - exact, axis=-1) / np.linalg.norm(exact, axis=-1)) < bound
    task.check_same_bits(path, outputs)
