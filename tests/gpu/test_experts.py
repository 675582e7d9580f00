"""Models that are larger than the GPU: the expert cache, and weights that are streamed for long prompts."""

import re
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import llama
from adapters.test_adapters import write_gguf_adapter
from families.tasks import assert_same_bits, some_tokens
from llama.server.metrics import Metrics
from llama.tools.imatrix import collect_statistics
from llama.tools.routes import Cache, Recorder, replay
from memory.kinds import error_of
from support.tiny_models import write_tiny_model

pytestmark = pytest.mark.slow

SIZES = {"n_ctx": 192, "n_ubatch": 16}
TOKENS = some_tokens(192)
CLOSE = 5e-3
N_LAYERS, N_EXPERTS, N_USED = 4, 32, 8  # Granite's experts
EXPERT_BYTES = 3 * 64 * 64 * 2


def least_budget(path, suffices, **options):
    """To within 4 KiB, for a placement line that `suffices`."""
    low, high = 0, 1 << 26
    while high - low > 1 << 12:
        middle = (low + high) // 2
        try:
            is_enough = suffices(llama.Model(path, vram_budget=middle, **options).placement)
        except llama.BackendError:
            is_enough = False
        low, high = (low, middle) if is_enough else (middle, high)
    return high


def slots_in(line):
    found = re.search(r"cache of (\d+)", line)
    return int(found[1]) if found else 0


def is_whole(line):
    return "on cpu" not in line


@pytest.fixture(scope="module")
def sparse(tmp_path_factory):
    path = tmp_path_factory.mktemp("experts") / "sparse.gguf"
    shape = {"n_layer": N_LAYERS, "n_embd": 64, "n_ff": 64, "n_expert": N_EXPERTS, "n_expert_used": N_USED}
    return write_tiny_model(path, "granitemoe", **shape)


@pytest.fixture(scope="module")
def quarter(gpu, sparse):
    """Loads the model with room for a quarter of its experts, beside the stream."""
    options = {"device": gpu, "room_for": SIZES, "stream_from": 16}
    budget = least_budget(
        sparse, lambda line: is_whole(line) or ("streamed" in line and slots_in(line) >= 8), **options
    )
    return partial(llama.Model, sparse, vram_budget=budget, **options)


def read_and_write(context, n_prompt=40, n_steps=24):
    pieces = [TOKENS[:n_prompt], *([token] for token in TOKENS[n_prompt : n_prompt + n_steps])]
    return np.stack([context.decode(piece) for piece in pieces])


def run(model, **options):
    with llama.Context(model, n_threads=1, **SIZES) as context:
        return read_and_write(context, **options), context.traffic


def assert_close(actual, expected):
    """By the median, because rounding may tip a choice of experts."""
    assert np.median(list(map(error_of, actual, expected))) < CLOSE


def test_the_line_says_what_was_chosen(quarter):
    line = quarter().placement
    assert "the experts of 4 layers on cpu, a cache of 8 of each layer's 32 experts" in line
    assert line.endswith("weights streamed from pinned memory for 16 to 192 tokens at once")
    assert quarter(stream_from=500).placement.endswith("for 192 tokens at once")
    assert "cache" not in quarter(expert_cache="off").placement
    assert "streamed" not in quarter(stream_from="off").placement
    assert re.search(r"(MiB\)|for (64|128) to 192 tokens at once)$", quarter(stream_from="auto").placement)
    assert "streamed" not in quarter(stream_from="auto", expert_cache="frozen").placement  # It would be from 256.
    assert quarter(cpu_moe=True).placement.endswith("the experts of 4 layers on cpu")


@pytest.mark.parametrize(
    "options", [{}, {"expert_cache": "frozen"}, {"expert_cache": "off"}, {"stream_from": "off"}, {"repack": False}]
)
def test_logits_are_the_cpus(options, quarter, sparse):
    logits, traffic = run(quarter(**options))
    assert_close(logits, run(llama.Model(sparse))[0])
    assert (traffic.expert_hits > 0 and traffic.expert_misses > 0) == (options.get("expert_cache") != "off")
    assert (traffic.streamed_bytes > 0) == ("stream_from" not in options)
    assert (traffic.fetched_bytes > 0) == (options.keys() <= {"stream_from"})


def test_the_budget_holds_a_full_context(quarter):
    """The heap refuses whatever would pass the budget."""
    with llama.Context(quarter(), n_threads=1, **SIZES) as context:
        read_and_write(context, 190, 2)


@pytest.mark.parametrize(("mode", "policy"), [("repeatable", "frequency"), ("frozen", "static")])
def test_a_run_repeats_and_equals_the_replay_of_its_own_trace(mode, policy, quarter):
    with llama.Context(quarter(expert_cache=mode), n_threads=1, **SIZES) as context, Recorder(context) as recorder:
        logits, traffic = read_and_write(context, 40, 64), context.traffic
        replayed = replay(recorder.trace(), 8, Cache(policy=policy))
    assert (traffic.expert_hits, traffic.expert_misses) == (replayed.hits.sum(), replayed.misses.sum())
    assert traffic.expert_hits + traffic.expert_misses == 64 * N_LAYERS * N_USED
    assert traffic.promoted_bytes == replayed.promotions.sum() * EXPERT_BYTES
    assert (traffic.promoted_bytes == 8 * N_LAYERS * EXPERT_BYTES) == (mode == "frozen")
    assert_same_bits(run(quarter(expert_cache=mode), n_steps=64)[0], logits)


def test_eight_micro_batches_move_a_sixth_of_what_they_would_one_by_one(quarter):
    def read(step):
        with llama.Context(quarter(expert_cache="repeatable"), n_threads=1, **SIZES) as context:
            logits = [context.decode(TOKENS[at : at + step], all_logits=True) for at in range(0, 128, step)]
            return np.concatenate(logits), context.traffic

    (logits, together), (expected, apart) = read(128), read(16)
    assert_same_bits(logits, expected)
    assert 8 * together.streamed_bytes == apart.streamed_bytes == 8 * N_LAYERS * N_EXPERTS * EXPERT_BYTES
    assert 6 * (together.streamed_bytes + together.promoted_bytes) <= apart.streamed_bytes + apart.promoted_bytes


def test_generation_reads_whole_segments(quarter):
    one_upload = N_LAYERS * N_EXPERTS * EXPERT_BYTES
    with llama.Context(quarter(), n_threads=1, **SIZES) as context:
        context.generate(TOKENS[:100], max_tokens=2)
        assert context.traffic.streamed_bytes == one_upload
    with llama.Engine(quarter(), n_threads=1, n_parallel=1, n_cached=0, **SIZES) as engine:
        engine.generate(TOKENS[:100], max_tokens=2)
        assert engine.counters.traffic.streamed_bytes == one_upload


def test_the_server_and_the_commands_report_the_traffic(quarter, sparse, gpu):
    with llama.Engine(quarter(), n_threads=1, n_parallel=1, n_cached=0, **SIZES) as engine:
        metrics = Metrics()
        metrics.watch(lambda: engine)
        engine.generate(TOKENS[:3], max_tokens=4)
        misses = engine.counters.traffic.expert_misses
        assert metrics.registry.get_sample_value("llama_expert_misses_total") == misses > 0

    placing = ["--device", gpu, "--vram-budget", quarter.keywords["vram_budget"], "--expert-cache", "frozen"]
    sizes = ["-c", 192, "-ub", 16, "-n", 4, "--temp", 0, "--stream-from", 16]
    command = [sys.executable, "-m", "llama", "cli", "-m", sparse, "--raw", "-p", "Hi", *placing, *sizes]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace", check=True)
    assert "a frozen cache of" in done.stderr
    assert "% expert cache hits" in done.stderr


def test_sequences_share_segments_and_steps(quarter, sparse):
    def together(model):
        with llama.Context(model, n_threads=1, n_seq_max=3, **SIZES) as context:
            batches = [{0: TOKENS[:21], 1: TOKENS[30:35], 2: TOKENS[40:70]}]
            batches += [{seq: [TOKENS[step + seq]] for seq in range(3)} for step in range(4)]
            return [logits for batch in batches for logits in context.decode_batch(batch).values()]

    assert_close(together(quarter()), together(llama.Model(sparse)))


def test_adapters_of_experts_apply_to_hits_misses_and_streams(quarter, sparse, tmp_path):
    def logits(model, scale=1):
        with llama.Context(model, 64, 1, n_ubatch=16) as context:
            context.set_adapters({llama.Adapter(model, adapter): scale})
            return read_and_write(context, 24, 8)

    rng = np.random.default_rng(0)
    factors = {
        f"blk.1.ffn_{bank}_exps.weight.lora_{half}": rng.normal(0, 0.5, shape).astype(np.float16)
        for bank in ("up", "down")
        for half, shape in (("a", (N_EXPERTS, 1, 64)), ("b", (N_EXPERTS, 64, 1)))
    }
    adapter, on_cpu = write_gguf_adapter(tmp_path / "lora.gguf", factors, "granitemoe"), llama.Model(sparse)
    roomy = {"room_for": SIZES | {"n_ctx": 1024}, "vram_budget": quarter.keywords["vram_budget"] + 700_000}
    model = quarter(**roomy)
    assert slots_in(model.placement) > 0
    assert_close(logits(model), logits(on_cpu))
    assert error_of(logits(on_cpu, 0), logits(on_cpu)) > 10 * CLOSE


def test_importance_matrices_see_hosted_inputs(quarter, sparse):
    collect = partial(collect_statistics, text="Some text, and more. " * 2, n_ctx=16, n_chunks=1)
    actual, expected = collect(quarter()).tensors, collect(llama.Model(sparse)).tensors
    for name, sums in expected.items():
        np.testing.assert_array_equal(actual[name].counts, sums.counts)
        assert error_of(actual[name].squares, sums.squares) < CLOSE


def with_checkpoints(model):
    with llama.Context(model, n_threads=1, **SIZES) as context:
        logits = [*read_and_write(context, 70, 4)]
        context.checkpoint()
        logits.append(context.decode(TOKENS[74:150]))
        context.truncate(74)
        return [*logits, context.decode([7])], context.traffic


@pytest.mark.parametrize("name", ["gpt-oss", "gemma4-experts", "deepseek2-v3", "qwen35moe"])
def test_families_cache_their_biases_and_fused_banks(name, gpu, converted):
    path, options = converted(name), {"device": gpu, "room_for": SIZES, "stream_from": "off"}
    budget = least_budget(path, is_whole, **options) - 8192
    logits, traffic = with_checkpoints(llama.Model(path, vram_budget=budget, **options))
    assert_close(logits, with_checkpoints(llama.Model(path))[0])
    assert traffic.expert_hits > 0


@pytest.mark.parametrize("name", ["gemma3", "jamba", "qwen35moe"])
def test_windows_and_states_are_streamed_through_and_stepped_back(name, gpu, converted):
    path, options = converted(name), {"device": gpu, "room_for": SIZES, "stream_from": 16}
    budget = least_budget(path, is_whole, **options) - 8192
    logits, traffic = with_checkpoints(llama.Model(path, vram_budget=budget, **options))
    assert max(map(error_of, logits, with_checkpoints(llama.Model(path))[0])) < CLOSE
    assert traffic.streamed_bytes > 0


def test_dense_matrices_give_way_before_layers_and_are_streamed(gpu, tmp_path):
    path = write_tiny_model(tmp_path / "dense.gguf", n_layer=8, n_embd=64, n_ff=256, biases=True)
    options = {"device": gpu, "room_for": SIZES, "stream_from": 16}
    model = llama.Model(path, vram_budget=least_budget(path, is_whole, **options) - 400_000, **options)
    assert model.n_gpu_layers == 8
    assert "dense matrices on cpu, weights streamed" in model.placement
    logits, traffic = run(model, n_steps=3)
    assert max(map(error_of, logits, run(llama.Model(path), n_steps=3)[0])) < CLOSE
    assert traffic.streamed_bytes > 400_000
