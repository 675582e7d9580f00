import json
import os
import shutil

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import llama
import llama.gguf
from convert.test_commands import run
from llama.cli.inspect import inspect
from llama.cli.parsing import UsageError
from llama.cli.split import split as command
from llama.tools.split import merge, split
from quantize.models import logits_of, tensors_of
from support.tiny_models import write_tiny_model


@pytest.fixture
def parts(dense, tmp_path):
    return list(split(dense, tmp_path / "m-F16.gguf", max_tensors=12))


def test_parts_follow_the_convention_and_give_the_same_bits(dense, parts):
    assert [part.name for part in parts] == [f"m-F16-0000{i}-of-00003.gguf" for i in (1, 2, 3)]
    for index, part in enumerate(parts):
        fields = gguf.GGUFReader(part).fields
        keys = {key: (f.types[0].name, f.contents()) for key, f in fields.items() if key.startswith("split.")}
        assert keys == {
            "split.no": ("UINT16", index),
            "split.count": ("UINT16", 3),
            "split.tensors.count": ("INT32", 35),
        }
        assert ("general.architecture" in fields) == (index == 0)
    np.testing.assert_array_equal(logits_of(parts[0]), logits_of(dense))


@settings(max_examples=20)
@given(
    sizes=st.lists(st.integers(0, 100), min_size=1, max_size=12),
    alignment=st.sampled_from([8, 32, 128]),
    max_bytes=st.integers(700, 2000),  # The largest tensor must fit.
    max_tensors=st.none() | st.integers(1, 5),
    metadata_first=st.booleans(),
)
def test_limits_hold_and_merging_undoes_it(tmp_path_factory, sizes, alignment, max_bytes, max_tensors, metadata_first):
    folder = tmp_path_factory.mktemp("split")
    tensors = {f"t{i}": np.arange(size, dtype=np.float32) + i for i, size in enumerate(sizes)}
    llama.gguf.write(folder / "whole", {"general.alignment": alignment}, tensors)
    made = split(
        folder / "whole", folder / "m", max_bytes=max_bytes, max_tensors=max_tensors, metadata_first=metadata_first
    )
    counts = [len(llama.gguf.read(part, all_parts=False).tensors) for part in made]
    assert all(part.stat().st_size == size <= max_bytes for part, size in made.items())
    assert max(counts) <= (max_tensors or len(sizes))
    assert counts[0] == 0 or not metadata_first
    merge(next(iter(made)), folder / "merged")
    assert (folder / "merged").read_bytes() == (folder / "whole").read_bytes()


def test_a_missing_later_or_renamed_part(parts):
    with pytest.raises(llama.ModelFormatError, match=f"part 2 of 3.*name the first part.*{parts[0].name}"):
        llama.Model(parts[1])
    with pytest.raises(llama.ModelFormatError, match=r"name does not end in '-00001-of-00003.gguf'"):
        llama.Model(shutil.copy(parts[0], parts[0].with_name("other.gguf")))
    parts[2].unlink()
    with pytest.raises(llama.ModelNotFoundError, match=f"part 3 of 3 of the model is missing.*{parts[2].name}"):
        llama.Model(parts[0])


def test_a_foreign_part(dense, parts, tmp_path):
    other = write_tiny_model(tmp_path / "other.gguf", n_layer=3)
    for stranger, message in [
        (dense, "it is a whole model, not part 2 of 3"),
        (parts[2], "it is part 3 of 3, not part 2 of 3"),
        (list(split(other, tmp_path / "a", max_tensors=12))[1], "a model of 29 tensors, not 35"),
        (list(split(dense, tmp_path / "b", max_tensors=13))[1], "also has the tensor"),
    ]:
        shutil.copy(stranger, parts[1])
        with pytest.raises(llama.ModelFormatError, match=f"does not belong with.*{message}"):
            llama.Model(parts[0])


def test_a_later_part_that_changes_is_noticed(parts):
    with llama.Model(parts[0], repack=False) as model, llama.Context(model) as context:
        os.truncate(parts[2], 100)
        with pytest.raises(llama.FileAccessError, match=f"{parts[2].name}' has changed"):
            context.decode([1])


def test_quantizing_parts(dense, parts, out):
    whole = llama.quantize(dense, out, "Q8_0").path.read_bytes()
    assert llama.quantize(parts[0], out, "Q8_0").path.read_bytes() == whole
    kept = llama.quantize(parts[0], out.with_name("kept.gguf"), "Q8_0", keep_split=True)
    written = sorted(out.parent.glob("kept*"))
    assert (kept.path, kept.file_bytes) == (written[0], sum(part.stat().st_size for part in written))
    assert [list(tensors_of(part)) for part in written] == [list(tensors_of(part)) for part in parts]
    merge(kept.path, out)
    assert out.read_bytes() == whole


def test_no_part_is_overwritten(parts):
    prefix = parts[0].with_name("m-F16")
    for attempt in (
        lambda: merge(parts[0], parts[2]),
        lambda: split(parts[0], prefix, max_tensors=13),
        lambda: llama.quantize(parts[0], parts[2]),
        lambda: llama.quantize(parts[0], prefix, keep_split=True),
    ):
        with pytest.raises(ValueError, match="same file as the input"):
            attempt()


def test_a_failed_split_leaves_no_part(dense, out):
    out.with_name("model-00003-of-00003.gguf").mkdir()
    with pytest.raises(llama.FileAccessError, match="folder"):
        split(dense, out, max_tensors=12)
    with pytest.raises(ValueError, match=r"the tensor 'token_embd.weight' needs a part of"):
        split(dense, out, max_bytes=100_000)
    with pytest.raises(ValueError, match="the metadata alone"):
        split(dense, out, max_bytes=100)
    assert len(list(out.parent.iterdir())) == 1


def test_parts_from_the_hub(dense, hub):
    folder = hub.add("org/repo", "m-Q8_0.gguf", "Q4_K_M/README.md")
    names = [f"Q4_K_M/{part.name}" for part in split(dense, folder / "Q4_K_M" / "m-Q4_K_M", max_tensors=20)]
    np.testing.assert_array_equal(logits_of("org/repo"), logits_of(dense))
    assert hub.downloads == names
    first = llama.Model("org/repo:Q4_K_M").path
    first.with_name("m-Q4_K_M-00002-of-00002.gguf").unlink()
    assert llama.Model("org/repo").path == first  # The part is fetched again.


def test_inspect_shows_the_whole_or_what_there_is(parts):
    report = json.loads(run(inspect, "--json", parts[0]))
    assert (len(report["tensors"]), report["summary"]["file_bytes"]) == (35, sum(p.stat().st_size for p in parts))
    assert len(json.loads(run(inspect, "--json", parts[2]))["tensors"]) == 11


def test_the_command(dense, out):
    plan = json.loads(run(command, dense, out, "--max-size", "0.5M", "--dry-run", "--json"))
    assert not list(out.parent.iterdir())
    assert 400_000 < max(part["file_bytes"] for part in plan) <= 500_000
    assert run(command, dense, out, "--split-max-size", "500kB").count("\n") == len(plan)
    run(command, "--merge", plan[0]["path"], out)
    assert out.read_bytes() == dense.read_bytes()
    with pytest.raises(UsageError, match="a number and a unit"):
        run(command, dense, out, "--max-size", "big")
