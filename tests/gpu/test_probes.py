"""What a comparison and its probes count on a GPU. Their times are only required to exist."""

import json
import re

import pytest

import llama
from gpu.test_experts import quarter, sparse  # noqa: F401
from llama.tools.profile import probe_device
from load.test_load import bench  # noqa: F401
from support.tiny_models import write_tiny_model

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def experts(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("probes") / "experts.gguf", "granitemoe", "Q8_0", n_ff=32)


def test_a_comparison_probes_both_sides_with_the_models_own_experts(bench, gpu, experts, tmp_path):  # noqa: F811
    (plan := tmp_path / "plan.toml").write_text(
        f"rounds = 2\n[tests.t]\nwords = 1\nmax_tokens = 2\n[configs.split]\ndevice = '{gpu}'\ncpu_moe = true"
    )
    _, out, _ = bench("--compare", plan, "-m", experts, "--json")
    host, card = (probe["found"] for probe in json.loads(out)["probes"])
    assert host["expert_bytes"] == card["expert_bytes"] == 3 * 32 * 256 / 32 * 34
    assert {name for name, value in host.items() if not value} == {"pinned_upload_rate", "pageable_upload_rate"}
    assert all(value > 0 for value in card.values())


def test_a_comparison_shows_what_the_expert_cache_did(bench, gpu, quarter, tmp_path):  # noqa: F811
    (plan := tmp_path / "plan.toml").write_text(
        f"rounds = 2\nprobes = false\n[tests.t]\nwords = 2\nmax_tokens = 4\n[defaults]\ndevice = '{gpu}'\n"
        f"vram_budget = {quarter.keywords['vram_budget']}\nn_ctx = 192\nn_ubatch = 16\n"
        "[configs.layers]\nexpert_cache = 'off'\nstream_from = 'off'\n"
        "[configs.cached]\nexpert_cache = 'repeatable'\nstream_from = 16"
    )
    _, out, _ = bench("--compare", plan, "-m", *quarter.args)
    titles, _, *rows = ([cell.strip() for cell in line.split("|")] for line in out.splitlines()[:4])
    layers, cached = (dict(zip(titles, row, strict=True)) for row in rows)
    assert layers["hits"] == layers["streamed MB"] == ""
    assert 0 < float(cached["hits"].removesuffix("%")) < 100
    assert float(cached["streamed MB"]) > 0
    assert re.search(r"^- cached: .*cache of \d+", out, re.MULTILINE)


def test_a_dense_model_has_no_expert_to_time(tiny):
    probe = probe_device(llama.Context(tiny), "cpu")
    assert (probe.expert_bytes, probe.expert_seconds) == (0, 0)
    assert probe.read_rate > 0


@pytest.mark.parametrize(("device", "complaint"), [("", "name one device"), ("abacus", "abacus"), ("cpu\0", "NUL")])
def test_a_probe_needs_a_device(tiny, device, complaint):
    with pytest.raises((ValueError, llama.BackendError), match=complaint):
        probe_device(llama.Context(tiny), device)
