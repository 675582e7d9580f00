import json
import time
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import llama
from families.published import CONFIGS, sizes
from fit.machines import GIB, simulated
from llama._native.outline import Outline
from llama.fit import Description, Machine, calibration, describe, estimate
from llama.tools.profile import profiling

MODELS = {name: Description.from_config(config) for name, config in CONFIGS.items()}
LLAMA_8B = Description.from_config(sizes("llama", 4096, 14336, 32, 32, 8, 128256, 131072, tie_word_embeddings=False))


def growth(name, **options):
    """The bytes of context for each further token of a long one."""
    short, long = (estimate(MODELS[name], "Q4_K_M", simulated(), n, **options).memory.context for n in (2**16, 2**17))
    return (long - short) / 2**16


def test_each_kind_of_layer_keeps_what_it_should():
    assert growth("Qwen3-4B") == 36 * 8 * 2 * 128 * 2
    assert growth("Qwen3-4B", type_k="q8_0", type_v="q4_0") == 36 * 8 * 4 * (34 + 18)
    assert growth("gpt-oss-20b") == 12 * 8 * 2 * 64 * 2  # Every other layer has a window.
    assert growth("Qwen3.5-9B") == 8 * 4 * 2 * 256 * 2  # Three in four are recurrent.
    assert growth("DeepSeek-V3") == 61 * (576 + 512) * 2  # One latent head serves all 128.


@pytest.mark.parametrize(
    ("name", "quant", "gpu", "ram", "fit"),
    [
        ("Qwen3-30B-A3B", "Q4_K_M", "RTX 4090", 64, "gpu"),
        ("Qwen3-30B-A3B", "Q8_0", "2x RTX 4090", 64, "gpu"),
        ("Qwen3-30B-A3B", "Q4_K_M", "RTX 4060", 64, "expert-cache"),
        ("Qwen3-30B-A3B", "Q4_K_M", "RTX 4060", 8, "none"),
        ("Qwen2.5-7B", "F16", "RTX 4060", 64, "partial"),
        ("Qwen2.5-7B", "Q4_K_M", None, 8, "cpu"),
        ("Qwen2.5-7B", "Q8_0", None, 7, "none"),
        ("Qwen2.5-7B", "F16", "M4", 16, "none"),
        ("Qwen2.5-7B", "Q8_0", "M4", 16, "gpu"),
        ("DeepSeek-V3", "Q4_K_M", "RTX 4090", 64, "none"),
        ("DeepSeek-V3", "Q4_K_M", "H100", 512, "expert-cache"),
    ],
)
def test_fits(name, quant, gpu, ram, fit):
    result = estimate(MODELS[name], quant, simulated(gpu, ram=ram))
    assert (result.fit, result.decode is None) == (fit, fit == "none")


@settings(max_examples=40)
@given(st.sampled_from(sorted(MODELS)), st.sampled_from(["Q8_0", "Q2_K"]), st.integers(1, 40), st.integers(1, 70000))
def test_a_plan_keeps_within_its_machine_and_loses_no_weights(name, quant, vram, n_ctx):
    machine = simulated("RTX 4090", vram=vram * GIB, ram=1024)
    result = estimate(MODELS[name], quant, machine, n_ctx)
    memory = result.memory
    assert memory.gpu < vram * GIB
    assert memory.total == memory.host + memory.gpu
    assert memory.total == memory.weights + memory.context + memory.scratch + memory.expert_cache + memory.overhead
    assert memory.weights > 0.97 * result.file_bytes
    for speed in result.prefill, result.decode, result.first_decode:
        assert 0 < speed.low < speed.value < speed.high
    assert result.decode.value <= result.first_decode.value


def test_an_encoder_does_not_decode(converted):
    result = estimate(describe(converted("bert-xlm-roberta-reranker")), None, simulated())
    assert (result.decode, result.prefill.value > 0) == (None, True)


def test_a_projector_takes_room():
    plain, seeing = (Description.from_config(CONFIGS["Qwen2.5-7B"], extra_bytes=size) for size in (0, 3 * GIB))
    assert [estimate(each, "Q4_K_M", simulated("RTX 4060")).fit for each in (plain, seeing)] == ["gpu", "partial"]
    first, second = (estimate(each, "Q4_K_M", simulated()) for each in (plain, seeing))
    assert second.memory.total - first.memory.total == second.file_bytes - first.file_bytes == 3 * GIB


def test_the_specifications_of_an_h100_give_what_was_measured_on_one():
    cuda = simulated("H100 SXM5 80GB")
    vulkan = replace(cuda, gpus=(replace(cuda.gpus[0], backend="vulkan"),))
    for machine, prefill, decode in (cuda, 21696, 452), (vulkan, 2162, 160):
        result = estimate(LLAMA_8B, "Q4_K_M", machine, 512)
        assert (result.prefill.value, result.first_decode.value) == pytest.approx((prefill, decode), rel=0.02)
        assert result.basis == "specifications"
    assert estimate(LLAMA_8B, "Q4_K_M", cuda, 4096).prefill.value == pytest.approx(17402, rel=0.02)


def test_more_room_for_experts_is_faster():
    machines = [simulated(), *(simulated("RTX 4090", vram=size * GIB) for size in (6, 12, 24))]
    speeds = [estimate(MODELS["Qwen3-30B-A3B"], "Q4_K_M", machine).decode.value for machine in machines]
    assert speeds == sorted(set(speeds))


@pytest.mark.parametrize("name", ["llama", "gemma3", "qwen35", "deepseek2-lite"])
def test_the_work_counted_is_the_work_that_a_profile_records(name, converted):
    with llama.Model(converted(name)) as model, llama.Context(model, 256) as context:
        context.decode([1] * 100)
        with profiling(context) as ops:
            context.decode([1] * 90)
    with describe(converted(name)).outline(None) as (outline, _):
        outline.plan([], 256, 512, 1, 1, 0)
        works = outline.count_work(90, 100)
    assert sum(work.multiply_adds for work in works) == pytest.approx(sum(op.multiply_adds for op in ops))


@pytest.fixture
def timings(monkeypatch):
    """Makes calibration quick, and lists what it measures."""
    measured, measure = [], calibration.Calibration._measure
    monkeypatch.setattr(calibration, "COLD_BYTES", 1)
    monkeypatch.setattr(calibration, "PROMPT_TOKENS", 8)
    monkeypatch.setattr(calibration, "DEPTH", 256)
    monkeypatch.setattr(
        calibration.Calibration, "_measure", lambda self, key: measured.append(key) or measure(self, key)
    )
    return measured


def test_a_machine_is_calibrated_once(timings, cache, converted):
    description, machine = describe(converted("qwen35")), Machine.detect(cpu_only=True)
    estimate(description, "Q8_0", simulated("RTX 4090"))
    assert not timings
    first = estimate(description, "Q8_0", machine)
    assert first.basis == "calibrated"
    assert {"Q8_0", "attention", "scans", "rest"} <= set(timings)
    assert len(timings) == len(set(timings))

    (path,) = cache.glob("calibration/*.json")
    saved = json.loads(path.read_text())

    def known_after(text):
        path.write_text(text)
        return set(calibration.Calibration("cpu", f"{machine.cpu} {machine.tier} {machine.n_cores}").known)

    assert known_after(json.dumps(saved)) == set(timings)
    for change in {"version": 0}, {"expiry": time.time() - 1}, {"costs": {"F16": [0, 1]}}, {"costs": 3}:
        assert not known_after(json.dumps(saved | change))
    assert not known_after("{")
    calibration.recalibrate(machine)
    assert not path.exists()


@pytest.mark.usefixtures("timings")
def test_a_busy_machine_is_soon_calibrated_again(cache, monkeypatch, caplog):
    monkeypatch.setattr(calibration, "seconds_waited_for_a_core", time.perf_counter)
    calibration.calibration_of(Machine.detect()).cost_of("Q8_0")
    assert caplog.text.count("this machine was busy") == 1
    (path,) = cache.glob("calibration/*.json")
    assert json.loads(path.read_text())["expiry"] < time.time() + 3600

    calibration._calibration.cache_clear()  # As in a later run.
    for _ in range(2):
        calibration.calibration_of(Machine.detect()).cost_of("Q8_0")
    assert caplog.text.count("this machine was busy") == 2


@pytest.mark.usefixtures("timings", "cache")
def test_a_simulated_machine_takes_nothing_from_a_calibration():
    machine = replace(Machine.detect(cpu_only=True), usable_ram_bytes=64 * GIB, simulated=True)
    before = estimate(LLAMA_8B, "Q8_0", machine)
    calibration.calibration_of(machine).cost_of("Q8_0")
    assert estimate(LLAMA_8B, "Q8_0", machine) == before


def test_checkpoints_take_room_only_where_there_are_states_or_windows():
    def context(name, count):
        return estimate(MODELS[name], None, simulated(), n_checkpoints=count).memory.context

    assert [context(name, 8) > context(name, 0) for name in ("Qwen3.5-9B", "gemma-3-4b", "Qwen3-4B")] == [1, 1, 0]


def test_mistakes(tiny_path):
    tiny = describe(tiny_path)
    with pytest.raises(ValueError, match="there is no mix 'Q9'"):
        estimate(tiny, "Q9", simulated())
    with pytest.raises(ValueError, match="n_ctx"):
        estimate(tiny, None, simulated(), 0)
    outline = Outline(llama._native.gguf.Header(tiny_path))
    with pytest.raises(ValueError, match="there is no plan"):
        outline.count_work(1, 0)
    with pytest.raises(ValueError, match="cannot be 0 tokens"):
        outline.time("cpu", 0, 0, 1)
    with pytest.raises(llama.BackendError, match="abacus"):
        outline.time("abacus", 1, 0, 1)
