import json

import numpy as np
import pytest

import llama
from families.case import worst_error
from families.tasks import assert_same_bits
from llama._native.media import MediaHandle
from media.case import all_cases, fixture_path, picture, write_model
from support.embedders import rewritten

CASES = all_cases()
OUR_KEYS = [f"clip.vision.llama_engine.{name}" for name in ("bidirectional", "position_count", "resample", "rope_base")]
# What other converters leave out.
UNSTATED = dict.fromkeys([*OUR_KEYS, "clip.projector_type", "clip.use_gelu", "clip.vision.projector.scale_factor"])


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gemma4")
    return {name: write_model(name, folder) for name in CASES if name.startswith("gemma4")}


def projector_of(path):
    return path.with_name(f"mmproj-{path.name}")


def count_vectors(model, size, max_tokens=0):
    return sum(token < 0 for token in MediaHandle.image(model._handle, picture(*size), max_tokens).tokens)


@pytest.mark.parametrize(("name", "kind"), [("gemma4", "gemma4"), ("gemma4-unified", "gemma4u")])
def test_a_published_file_takes_images_and_says_that_its_audio_is_not_supported(paths, name, kind):
    keys = UNSTATED | {
        "clip.vision.projector_type": f"{kind}v",
        "clip.has_audio_encoder": True,
        "clip.audio.projector_type": f"{kind}a",
    }
    audio = dict.fromkeys(["a.blk.0.attn_q.weight", "mm.a.input_projection.weight"], np.ones((4, 4), np.float32))
    published = rewritten(projector_of(paths[name]), keys, lambda tensors: tensors.update(audio))
    task = CASES[name].task
    assert_same_bits(task.ours(paths[name], mmproj=published), task.ours(paths[name]))
    with llama.Model(paths[name], mmproj=published) as model:
        assert set(model.modalities) & {"image", "audio"} == {"image"}
        with pytest.raises(ValueError, match=f"takes no audio.*{kind}a.*not supported"):
            MediaHandle.audio(model._handle, np.zeros(16000, np.float32), 16000)


@pytest.mark.parametrize(
    ("name", "part"),
    [("gemma4", "std_bias"), ("gemma4", "std_scale")]
    + [("gemma4-edge", f".{side}put_{end}") for side in ("in", "out") for end in ("min", "max")],
)
def test_the_fixtures_would_reveal_an_optional_tensor_that_had_no_effect(paths, name, part):
    def drop(tensors):
        for key in [key for key in tensors if key.endswith(part)]:
            del tensors[key]

    logits = CASES[name].task.ours(paths[name], mmproj=rewritten(projector_of(paths[name]), edit=drop))
    assert worst_error(logits, json.loads(fixture_path(name).read_text())["outputs"]) > 5 * CASES[name].tolerance


@pytest.mark.parametrize(
    ("max_tokens", "side"), [(0, 8), (1, 8), (139, 8), (140, 11), (280, 16), (1119, 23), (9999, 33)]
)
def test_max_tokens_chooses_the_largest_budget_within_it(paths, max_tokens, side):
    with llama.Model(paths["gemma4"]) as model:
        assert count_vectors(model, (30, 30), max_tokens) == side**2


@pytest.mark.parametrize("name", ["gemma4", "gemma4-unified"])
def test_any_shape_keeps_to_the_budget(paths, name):
    sizes = np.exp(np.random.default_rng(0).uniform(0, 6, (40, 2))).astype(int).tolist()
    with llama.Model(paths[name]) as model:
        assert all(35 <= count_vectors(model, size) <= 70 for size in [*sizes, (1, 1), (5000, 1), (1, 5000)])


def test_an_image_longer_than_the_table_of_positions_is_refused(paths):
    with llama.Model(paths["gemma4"]) as model, pytest.raises(ValueError, match="only 210 positions"):
        count_vectors(model, (500, 1), 140)


@pytest.mark.parametrize("lowest", [99, np.nan])
def test_bounds_that_leave_no_room_are_refused(paths, lowest):
    change = {"v.blk.1.ffn_up.output_min": np.array([lowest], np.float32)}
    broken = rewritten(projector_of(paths["gemma4-edge"]), edit=lambda tensors: tensors.update(change))
    with pytest.raises(llama.errors.ModelFormatError, match=r"v\.blk\.1\.ffn_up\.output_min"):
        llama.Model(paths["gemma4-edge"], mmproj=broken)
