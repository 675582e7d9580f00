"""What Qwen's vision has of its own: resolutions, deepstack, and the forms and sizes of published files."""

import json
import random
import re
from functools import cache

import numpy as np
import pytest

import llama
from adapters.test_adapters import write_gguf_adapter
from convert.test_projectors import rewritten
from families.tasks import assert_same_bits, some_tokens
from families.test_published_sizes import write_hollow
from llama._native.media import MediaHandle
from llama.convert import convert
from llama.convert.config import Blueprint, flattened
from llama.tools.quantize import quantize
from media.case import all_cases, fixture_path, picture, write_checkpoint, write_model
from memory.kinds import error_of
from support.checkpoints import change_config
from support.tiny_models import write_tiny_model

CASES = all_cases()
UNSTATED = dict.fromkeys(
    f"clip.vision.{name}" for name in ("image_min_pixels", "image_max_pixels", "llama_engine.resample")
)


@pytest.fixture(scope="module")
def path_of(tmp_path_factory):
    return cache(lambda name: write_model(name, tmp_path_factory.mktemp("qwen")))


def projector_of(path):
    return path.with_name(f"mmproj-{path.name}")


@pytest.fixture(scope="module")
def unbounded(path_of):
    """With a projector that states no bounds, as llama.cpp writes them."""

    def load(name):
        path = path_of(name)
        rewritten(projector_of(path), projector := path.with_name("unbounded.gguf"), UNSTATED)
        return llama.Model(path, mmproj=projector)

    return cache(load)


def n_vectors(model, width, height, most=0):
    image = MediaHandle.image(model._handle, np.zeros((height, width, 3), np.uint8), most)
    return sum(token < 0 for token in image.tokens)


@pytest.mark.parametrize(
    ("name", "size", "most", "expected"),
    [
        ("qwen25vl", (640, 480), 0, 23 * 17),
        ("qwen25vl", (70, 98), 0, 2 * 4),  # Halves round to even.
        ("qwen25vl", (1, 1), 0, 4),
        ("qwen25vl", (1600, 1200), 0, 41 * 30),
        ("qwen25vl", (1600, 1200), 100, 11 * 8),
        ("qwen25vl", (1600, 1200), 2**31 - 1, 57 * 43),
        ("qwen25vl", (65536, 20), 0, 1280),
        ("qwen3vl", (1, 1), 0, 64),
        ("qwen3vl", (1, 1), 10, 9),
        ("qwen3vl", (3, 9000), 1, 1),
    ],
)
def test_how_many_vectors_an_image_gets(unbounded, name, size, most, expected):
    assert n_vectors(unbounded(name), *size, most) == expected


def test_no_shape_exceeds_max_tokens(unbounded):
    chance = random.Random(0)
    for _ in range(100):
        width, height, most = (round(2 ** chance.uniform(0, bits)) for bits in (10, 10, 7))
        assert 1 <= n_vectors(unbounded("qwen3vl"), width, height, most) <= most


def test_max_tokens_does_not_lift_the_checkpoints_bound(path_of):
    with llama.Model(path_of("qwen25vl")) as model:
        assert n_vectors(model, 600, 600, 5000) == 7 * 7


def test_a_file_with_its_mlp_named_the_old_way_and_no_stated_windows(path_of, tmp_path):
    path, task = path_of("qwen25vl"), CASES["qwen25vl"].task
    keys = {
        "clip.vision.feed_forward_length": 0,
        "clip.vision.window_size": None,
        "clip.vision.spatial_merge_size": None,
    }
    other = {"ffn_up": "ffn_down", "ffn_down": "ffn_up"}
    old = tmp_path / "old.gguf"
    rewritten(projector_of(path), old, keys, lambda name: re.sub("|".join(other), lambda m: other[m[0]], name))
    assert_same_bits(task.ours(path, mmproj=old), task.ours(path))


@pytest.mark.parametrize("name", ["qwen2vl", "qwen25vl", "qwen3vl", "qwen35"])
def test_the_config_that_transformers_saves_gives_the_same_projector(name, path_of, tmp_path):
    folder = write_checkpoint(name, tmp_path / name)
    (folder / "config.json").write_text(json.dumps(json.loads(fixture_path(name).read_text())["saved_config"]))
    path = convert(folder, tmp_path / f"{name}.gguf", "f32", progress=False)
    assert_same_bits(CASES[name].task.ours(path), CASES[name].task.ours(path_of(name)))


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("qwen25vl", {"fullatt_block_indexes": [1, 5]}, "uneven steps"),
        ("qwen25vl", {"temporal_patch_size": 1}, "temporal_patch_size"),
        ("qwen25vl", {"window_size": 14}, "windows are smaller"),
        ("qwen3vl", {"deepstack_visual_indexes": [1, 4]}, "deepstack"),
    ],
)
def test_a_tower_that_cannot_be_honoured_is_left_out(name, change, words, tmp_path, caplog):
    folder = write_checkpoint(name, tmp_path / name)
    change_config(folder, vision_config=CASES[name].config["vision_config"] | change)
    assert not projector_of(convert(folder, tmp_path / "text.gguf", "f32", progress=False)).exists()
    assert words in caplog.text


def test_the_reference_backend_adds_the_deepstack_too(path_of):
    task = type(CASES["qwen3vl"].task)(sizes=[(20, 9)])
    assert error_of(task.ours(path_of("qwen3vl"), device="reference"), task.ours(path_of("qwen3vl"))) < 1e-3


def test_an_adapter_of_the_embeddings_leaves_the_deepstacks_vectors_alone(path_of, tmp_path):
    """It changes only token 0, which the prompt lacks, and which a vector must not be taken for."""
    with llama.Model(path_of("qwen3vl")) as model, llama.Context(model, 512, 1) as context:
        down = np.zeros((model.n_vocab, 2), np.float32)
        down[0] = 1
        factors = {"token_embd.weight.lora_a": down, "token_embd.weight.lora_b": np.eye(64, 2, dtype=np.float32)}
        adapter = llama.Adapter(model, write_gguf_adapter(tmp_path / "adapter.gguf", factors, "qwen3vl"))
        tokens, media = CASES["qwen3vl"].task.prompt(model)

        def logits():
            context._handle.place(0, media)
            return context._handle.advance({0: tokens}, {0: 1})[0], context.decode([0])

        plain = logits()
        context.set_adapters(adapter)
        adapted = logits()
    assert_same_bits(adapted[0], plain[0])
    assert error_of(adapted[1], plain[1]) > 0.1


def test_a_model_with_a_deepstack_is_calibrated_layer_by_layer(path_of, tmp_path):
    (text := tmp_path / "text.txt").write_text("".join(chr(32 + token % 90) for token in some_tokens(600)))
    path, task = path_of("qwen3vl"), CASES["qwen3vl"].task
    quantize(path, output := tmp_path / "small.gguf", "Q8_0", calibrate=text, n_ctx=64, progress=False)
    assert error_of(task.ours(output, mmproj=projector_of(path)), task.ours(path)) < 0.1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "tower", "n_tensors", "millions"),
    [
        ("qwen25vl", {"hidden_size": 1280, "out_hidden_size": 3584}, 519, 677),
        ("qwen3vl", {"out_hidden_size": 4096, "deepstack_visual_indexes": [8, 16, 24]}, 352, 576),
    ],
)
def test_a_tower_of_the_published_size_runs(name, tower, n_tensors, millions, tmp_path):
    """Those of the 7B and 8B models, whose other sizes are the defaults. Their weights are zeros."""
    width = tower["out_hidden_size"]
    stated = {"model_type": CASES[name].config["model_type"], "vision_config": tower, "projection_width": width}
    blueprint = Blueprint(flattened(stated))
    layout = [t for t in blueprint.layout if name == "qwen3vl" or not re.search(r"(ln\d?)\.bias", t.name)]
    assert len(layout) == n_tensors
    assert round(sum(np.prod(tensor.shape) for tensor in layout) / 1e6) == millions

    projector = write_hollow(tmp_path / "hollow.gguf", blueprint.metadata, layout, "F16")
    width *= 1 + len(tower.get("deepstack_visual_indexes", []))
    path = write_tiny_model(tmp_path / "wide.gguf", n_layer=1, n_embd=width, n_ff=32, head_size=32)
    with llama.Model(path, mmproj=projector, repack=False) as model, llama.Context(model, 256, 1) as context:
        image = MediaHandle.image(model._handle, picture(150, 60), 10)
        context._handle.place(0, {0: image})
        assert np.isfinite(context._handle.advance({0: image.tokens}, {0: 1})[0]).all()
        assert image.n_encoded == 10
    projector.unlink()
