"""How projectors are written, found and refused."""

import dataclasses
import json
import shutil

import gguf
import numpy as np
import pytest

import llama
from convert.test_commands import run
from llama._native.media import MediaHandle
from llama.cli.inspect import inspect
from llama.convert import convert, find_projector
from media.case import all_cases, fixture_path, picture, write_checkpoint, write_model
from support.checkpoints import change_config
from support.checkpoints import write_checkpoint as write_text_checkpoint
from support.tiny_models import write_tiny_model

SEES = {"text", "image"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model("idefics3", tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def projector(model):
    return model.with_name("mmproj-idefics3.gguf")


def modalities(source, **options):
    with llama.Model(source, progress=False, **options) as loaded:
        return loaded.modalities


def rewritten(source, target, keys=(), rename=lambda name: name):
    """A copy by another writer, with some keys changed, or for None left out."""
    reader, writer = gguf.GGUFReader(source), gguf.GGUFWriter(target, "clip")
    for name, field in reader.fields.items():
        value = dict(keys).get(name, field.contents())
        if not name.startswith(("GGUF.", "general.architecture")) and value is not None:
            writer.add_key_value(name, value, field.types[0], field.types[-1])
    for tensor in reader.tensors:
        writer.add_tensor(rename(tensor.name), tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target


def test_it_has_the_published_form(projector):
    reader = gguf.GGUFReader(projector)
    keys = {name: field.contents() for name, field in reader.fields.items()}
    assert (keys["general.architecture"], keys["general.type"]) == ("clip", gguf.GGUFType.MMPROJ)
    assert keys[gguf.Keys.Clip.PROJECTOR_TYPE] == gguf.VisionProjectorType.IDEFICS3
    assert keys[gguf.Keys.ClipVision.PROJECTION_DIM] == 64
    known = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, 2)
    assert all(known.get_name(tensor.name, (".weight", ".bias")) == tensor.name for tensor in reader.tensors)


def test_it_is_found_beside_its_model_under_any_type(model, projector, tmp_path):
    assert modalities(model) == SEES
    assert modalities(model, mmproj=False) == {"text"}
    shutil.copy(projector, tmp_path / "mmproj-Seer-f16.gguf")
    assert modalities(shutil.copy(model, tmp_path / "seer-Q4_K_M.gguf")) == SEES
    assert modalities(shutil.copy(model, tmp_path / "other.gguf")) == {"text"}
    assert modalities(tmp_path / "other.gguf", mmproj=projector) == SEES


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["mmproj-F32.gguf", "mmproj-F16.gguf", "mmproj-BF16.gguf"], "mmproj-F16.gguf"),
        (["mmproj-model-f16.gguf"], "mmproj-model-f16.gguf"),
        (["m.mmproj-Q8_0.gguf", "mmproj-big-f16.gguf"], "m.mmproj-Q8_0.gguf"),
        (["big-Q4_0.gguf", "mmproj-big-f16.gguf"], None),
        (["mmproj-a.gguf", "mmproj-b.gguf"], None),
        ([], None),
    ],
)
def test_a_repository_gives_the_one_that_fits(hub, files, expected):
    hub.add("org/repo", "m-Q8_0.gguf", *files)
    path = llama.convert.resolve_model("org/repo:Q8_0", progress=False)
    found = find_projector("org/repo:Q8_0", path, progress=False)
    assert (found and found.read_text()) == expected


def test_each_model_of_a_repository_keeps_its_own(hub):
    hub.add("org/repo", "a-Q8_0.gguf", "b-Q4_0.gguf", "c-F16.gguf", "mmproj-a-F16.gguf", "mmproj-b-F16.gguf")
    for quant, expected in [("Q8_0", "mmproj-a-F16.gguf"), ("F16", None), ("Q4_0", "mmproj-b-F16.gguf")] * 2:
        source = f"org/repo:{quant}"
        found = find_projector(source, llama.convert.resolve_model(source, progress=False), progress=False)
        assert (found and found.read_text()) == expected


def test_a_checkpoint_is_converted_once_and_then_needs_no_hub(hub):
    write_checkpoint("gemma3", hub.add("org/seer"))
    write_text_checkpoint(hub.add("org/reader"))
    for _ in range(2):
        hub.requests.clear()
        assert (modalities("org/seer"), modalities("org/reader")) == (SEES, {"text"})
    assert hub.requests == []


def test_one_that_cannot_be_converted_leaves_a_text_model(tmp_path, caplog):
    folder = write_checkpoint("llava", tmp_path / "llava")
    change_config(folder, vision_feature_select_strategy="full")
    assert modalities(folder) == modalities(convert(folder, tmp_path / "m.gguf", progress=False)) == {"text"}
    assert caplog.text.count("takes only text") == 2
    assert "class vector" in caplog.text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"clip.projector_type": "pixtral"}, "'pixtral' is not supported"),
        ({"clip.has_vision_encoder": False}, "no encoder"),
        ({"clip.vision.block_count": 1}, "v.blk.1.* has no use"),
        ({"clip.vision.image_std": [0.0, 1.0, 1.0]}, "image_std"),
        ({"clip.vision.projector.scale_factor": 3}, "squares of 3"),
        ({"clip.vision.patch_size": None}, "patch_size"),
    ],
)
def test_a_bad_one_is_an_error_if_named_and_else_a_warning(model, projector, tmp_path, caplog, keys, message):
    bad = rewritten(projector, tmp_path / "mmproj-m.gguf", keys)
    with pytest.raises(llama.ModelFormatError, match=f"cannot load the projector.*{message}"):
        modalities(model, mmproj=bad)
    assert modalities(shutil.copy(model, tmp_path / "m.gguf")) == {"text"}
    assert "takes only text" in caplog.text


def test_another_models_is_refused(projector, tmp_path):
    with pytest.raises(llama.ModelFormatError, match=r"another model's.* 64 values.* 128"):
        modalities(write_tiny_model(tmp_path / "wide.gguf", n_embd=128), mmproj=projector)
    with pytest.raises(llama.ModelFormatError, match=r"another model's.* no token for '<image>'"):
        modalities(write_tiny_model(tmp_path / "plain.gguf", n_embd=64), mmproj=projector)

    shutil.copy(projector, tmp_path / "mmproj-plain.gguf")
    with llama.Model(tmp_path / "plain.gguf") as model:
        assert "projector" not in model.placement


def test_old_llava_files_give_the_same(tmp_path):
    """They swap two names, and state neither their type nor their layer nor, rightly, their width."""
    path = write_model("llava-padded", tmp_path)
    task = all_cases()["llava-padded"].task
    own = ("projector_type", "vision.feature_layer", "vision.llama_engine.crops", "vision.llama_engine.resample")
    old = rewritten(
        path.with_name(f"mmproj-{path.name}"),
        tmp_path / "old.gguf",
        {f"clip.{key}": None for key in own}
        | {"clip.vision.projection_dim": 768, "clip.vision.feed_forward_length": 0},
        lambda name: name.replace("ffn_up", "ffn_down") if "ffn_up" in name else name.replace("ffn_down", "ffn_up"),
    )
    np.testing.assert_array_equal(task.ours(path, mmproj=old), task.ours(path))


def test_a_nested_preprocessor_is_read_too(tmp_path):
    folder = write_checkpoint("idefics3", tmp_path / "nested")
    settings = json.loads((folder / "preprocessor_config.json").read_text())
    (folder / "preprocessor_config.json").unlink()
    (folder / "processor_config.json").write_text(json.dumps({"image_processor": settings}))
    convert(folder, tmp_path / "m.gguf", progress=False)
    stated = gguf.GGUFReader(tmp_path / "mmproj-m.gguf").fields["clip.vision.image_std"].contents()
    assert stated == pytest.approx(settings["image_std"])


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("idefics3", "preproc_image_size", 4096),
        ("qwen25vl", "spatial_merge_size", 16),
        ("gemma4", "projector.scale_factor", 16),
    ],
)
def test_settings_that_would_make_any_image_enormous_are_refused(name, key, value, tmp_path):
    path = write_model(name, tmp_path)
    odd = rewritten(tmp_path / f"mmproj-{name}.gguf", tmp_path / "odd.gguf", {f"clip.vision.{key}": value})
    with pytest.raises(llama.ModelFormatError, match=key):
        modalities(path, mmproj=odd)


def test_a_model_without_one_says_why(model, projector, tmp_path):
    def why(source, **options):
        context = llama.Context(llama.Model(source, progress=False, **options), n_threads=1)
        with pytest.raises(ValueError, match="has no projector loaded") as refusal:
            context.chat([{"role": "user", "content": [{"type": "image", "image": picture(8, 8)}]}])
        return str(refusal.value)

    assert "turned off" in why(model, mmproj=False)
    assert "none of a supported family was found" in why(alone := shutil.copy(model, tmp_path / "m.gguf"))
    rewritten(projector, tmp_path / "mmproj-m.gguf", {"clip.projector_type": "pixtral"})
    assert "mmproj-m.gguf' could not be used" in why(alone)
    change_config(folder := write_checkpoint("llava", tmp_path / "llava"), vision_feature_select_strategy="full")
    assert "class vector" in why(folder)


def test_inspect_shows_it(model, projector, tmp_path):
    def shown(path):
        summary = json.loads(run(inspect, path, "--json"))["summary"]
        return summary["projector"], summary["image_projector"], summary["audio_projector"]

    assert shown(model) == shown(projector) == (str(projector), "idefics3", None)
    assert shown(alone := shutil.copy(model, tmp_path / "m.gguf")) == (None, None, None)
    (tmp_path / "mmproj-m.gguf").write_bytes(projector.read_bytes()[:99])
    assert shown(alone) == (str(tmp_path / "mmproj-m.gguf"), None, None)


def test_an_empty_name_is_a_mistake(model):
    with pytest.raises(ValueError, match="projector's name is empty"):
        modalities(model, mmproj="")


@pytest.mark.parametrize(
    ("name", "patch_size", "keys", "message"),
    [
        ("llava-next", 1, {"image_grid_pinpoints": [1024, 1024]}, "more than 1048576 tokens"),
        ("qwen2vl", 64, dict.fromkeys(("image_min_pixels", "image_max_pixels"), 1 << 30), "32768 by 32768"),
    ],
)
def test_an_image_that_a_projector_would_make_enormous_is_refused(name, patch_size, keys, message, tmp_path):
    case, shapes = all_cases()[name], json.loads(fixture_path(name).read_text())["shapes"]
    for tensor, shape in shapes.items():
        if "patch_embed" in tensor:
            shape[-2:] = patch_size, patch_size
        elif "position_embedding" in tensor:
            shape[0] = (32 // patch_size) ** 2 + 1
    config = case.config | {"vision_config": case.config["vision_config"] | {"patch_size": patch_size}}
    dataclasses.replace(case, config=config).write_checkpoint(tmp_path / "big", shapes)
    path = convert(tmp_path / "big", tmp_path / "m.gguf", "f32", progress=False)
    odd = rewritten(tmp_path / "mmproj-m.gguf", tmp_path / "odd.gguf", {f"clip.vision.{k}": keys[k] for k in keys})
    with pytest.raises(ValueError, match=message):
        MediaHandle.image(llama.Model(path, mmproj=odd)._handle, picture(8, 8), 1 << 30)
