"""Plans from a header against what loading then does."""

import re
from dataclasses import replace

import pytest

import llama
from llama.fit import Gpu, Machine, describe, estimate
from support.tiny_models import write_tiny_model

MIB = 2**20
MARGIN = 384 * MIB  # of a small card


@pytest.mark.parametrize("arch", ["llama", "granitemoe"])
def test_a_plan_places_what_loading_places(gpu, arch, tmp_path):
    device = next(device for device in llama.devices() if device.name == gpu)
    path = write_tiny_model(tmp_path / "model.gguf", arch, n_layer=8, n_ff=1024)
    description, fits = describe(path), set()
    for budget in 12 * MIB, 16 * MIB, 24 * MIB, 60 * MIB, 200 * MIB:
        size = budget + MARGIN
        card = replace(
            Gpu.of_device(device), total_bytes=size, free_bytes=size, shares_memory=device.kind == "integrated"
        )
        plan = estimate(description, None, replace(Machine.detect(), gpus=(card,)), 64, with_speed=False)
        with llama.Model(path, device=gpu, vram_budget=budget, room_for=64) as model:
            assert plan.n_gpu_layers == model.n_gpu_layers
            assert (plan.fit == "gpu") == ("on cpu" not in model.placement)
            assert (plan.fit == "expert-cache") == bool(re.search(r"cache of \d", model.placement))
            assert plan.memory.gpu <= budget
        fits.add(plan.fit)
    assert len(fits) > 1


def test_an_outline_can_be_timed(gpu, tiny_path):
    with describe(tiny_path).outline("Q4_0") as (outline, _):
        assert min(outline.time(gpu, 1, 100, 2) + outline.time(gpu, 40, 0, 2)) > 0
