"""A trained model is no further from its exact logits on a GPU than on the CPU."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

import llama
from llama.convert.resolve import resolve_unquantized
from peers.test_real_models import REPOSITORIES, log_softmax

pytestmark = pytest.mark.network

N_PROMPT, N_STEPS = 248, 8
TEXT = Path(__file__).parents[2] / "LICENSE"


def logits_of(path, **options):
    with llama.Model(path, **options) as model, llama.Context(model, N_PROMPT + N_STEPS) as context:
        tokens = model.tokenize(TEXT.read_text() * 2)[: N_PROMPT + N_STEPS]
        pieces = [tokens[:N_PROMPT], *([token] for token in tokens[N_PROMPT:])]
        return np.concatenate([context.decode(piece, all_logits=True) for piece in pieces])


@pytest.fixture(scope="module")
def divergence(tmp_path_factory):
    """The mean KL of the Q8_0 file from the unquantized one."""
    source, path = resolve_unquantized(REPOSITORIES["smol135"]), tmp_path_factory.mktemp("real") / "q8_0.gguf"
    llama.quantize(source, path, "Q8_0", progress=False)
    exact = list(map(log_softmax, logits_of(source)))

    @cache
    def measure(**options):
        pairs = zip(exact, map(log_softmax, logits_of(path, **options)), strict=True)
        return np.mean([(np.exp(p) * (p - q)).sum() for p, q in pairs])

    return measure


@pytest.mark.parametrize("n_gpu_layers", [30, 15, 0])
def test_q8_0_stays_within_the_cpus_bound(n_gpu_layers, gpu, divergence):
    on_gpu, on_cpu = divergence(device=gpu, n_gpu_layers=n_gpu_layers), divergence(device="cpu")
    print(f"KL with {n_gpu_layers} layers on {gpu}: {on_gpu:.3g}, and on the CPU: {on_cpu:.3g}")
    assert 0 < on_gpu <= 1.1 * on_cpu


def test_granite_with_a_quarter_of_its_experts_stays_near_the_cpu(gpu):
    def log_probabilities(model):
        with llama.Context(model, **sizes) as context:
            tokens = model.tokenize(TEXT.read_text())[:64]
            pieces = [tokens[:32], *([token] for token in tokens[32:])]
            logits = np.concatenate([context.decode(piece, all_logits=True) for piece in pieces])
            return list(map(log_softmax, logits)), context.traffic

    def kl_of(actual):
        return np.mean([(np.exp(p) * (p - q)).sum() for p, q in zip(exact, actual, strict=True)])

    repository, sizes = "ibm-granite/granite-3.1-1b-a400m-instruct", {"n_ctx": 64, "n_ubatch": 16}
    exact, _ = log_probabilities(llama.Model(resolve_unquantized(repository), device="cpu"))
    on_cpu, _ = log_probabilities(llama.Model(f"{repository}:Q8_0", device="cpu"))
    placing = {"vram_budget": "560MiB", "expert_cache": "repeatable", "stream_from": 32}
    model = llama.Model(f"{repository}:Q8_0", device=gpu, room_for=sizes, **placing)
    on_gpu, traffic = log_probabilities(model)
    print(f"{model.placement}\nKL {kl_of(on_gpu):.3g}, and on the CPU {kl_of(on_cpu):.3g}; {traffic}")
    assert "a repeatable cache of 8 of each layer's 32 experts" in model.placement
    assert min(traffic.expert_hits, traffic.expert_misses, traffic.streamed_bytes) > 0
    assert kl_of(on_gpu) <= 1.25 * kl_of(on_cpu)
