"""Each family on a GPU, whole and split with the CPU."""

from functools import partial

import numpy as np
import pytest

import llama
from capi.binding import c
from capi.session import with_fields
from families.case import all_cases, read_fixture, worst_error
from families.tasks import assert_same_bits

CASES = all_cases()
# Between them they have every op, and each way to share a cache.
VARIED = {
    *("bert", "deepseek2-v3", "gemma4-edge", "gpt-oss", "jamba"),
    *("qwen4exp-sparse", "rwkv6", "rwkv7", "t5-flan"),
}


@pytest.fixture
def outputs_on(monkeypatch, converted):
    """The tasks load their own models, through Python or through C."""

    def outputs(name, device, n_gpu_layers):
        with monkeypatch.context() as patch:
            defaults = with_fields(c.model_default_params(), device=device.encode(), n_gpu_layers=n_gpu_layers)
            patch.setattr(c, "model_default_params", lambda: defaults)
            patch.setattr(llama, "Model", partial(llama.Model, device=device, n_gpu_layers=n_gpu_layers))
            return CASES[name].task.ours(converted(name))

    return outputs


@pytest.mark.parametrize("share", ["whole", "half"])
@pytest.mark.parametrize(
    "name", [name if name in VARIED else pytest.param(name, marks=pytest.mark.slow) for name in CASES]
)
def test_outputs_match_transformers_and_the_cpu(name, share, gpu, outputs_on, converted):
    n_layer = llama.Model(converted(name)).n_layer
    outputs, on_cpu = outputs_on(name, gpu, -1 if share == "whole" else n_layer // 2), outputs_on(name, "cpu", 0)
    assert worst_error(outputs, read_fixture(name)["outputs"]) < CASES[name].tolerance
    # The median, because rounding may tip a choice of experts.
    errors = np.linalg.norm(outputs - on_cpu, axis=-1) / np.linalg.norm(on_cpu, axis=-1)
    assert 0 < np.median(errors) < CASES[name].tolerance


@pytest.mark.parametrize("name", ["granitemoe", pytest.param("qwen35moe", marks=pytest.mark.slow)])
def test_two_runs_give_the_same_bits(name, gpu, outputs_on):
    for n_gpu_layers in -1, 1:
        assert_same_bits(outputs_on(name, gpu, n_gpu_layers), outputs_on(name, gpu, n_gpu_layers))
