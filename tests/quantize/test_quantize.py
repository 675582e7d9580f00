import json
import os
import signal
import subprocess
import sys

import gguf
import numpy as np
import pytest

import llama
import llama.gguf
from convert.test_commands import run
from llama.cli.parsing import UsageError
from llama.cli.quantize import quantize as command
from llama.convert import convert
from quantize.models import logits_of, random_importance, tensors_of, write_hollow_model, write_imatrix
from speculation.heads import write_model
from support.checkpoints import write_checkpoint
from support.tiny_models import write_tiny_model


def python(script, *arguments):
    return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=False)


def has_unnamed_files(folder):
    try:
        os.close(os.open(folder, os.O_TMPFILE | os.O_WRONLY))
    except (AttributeError, OSError):
        return False
    return True


def test_rows_land_in_order_whatever_the_threads(tmp_path):
    source = write_tiny_model(tmp_path / "wide.gguf", n_layer=1, n_ff=4400)  # several slices to a tensor
    outputs = [llama.quantize(source, tmp_path / f"{n}.gguf", "Q8_0", n_threads=n).path for n in (1, 3)]
    assert outputs[0].read_bytes() == outputs[1].read_bytes()
    written = tensors_of(outputs[0])
    for name, tensor in tensors_of(source).items():
        values = gguf.dequantize(written[name].data, written[name].tensor_type)
        np.testing.assert_allclose(values, tensor.data, atol=np.abs(tensor.data).max() / 100)


def test_each_expert_gets_its_own_importance(moe, out, tmp_path):
    name = "blk.0.ffn_up_exps.weight"
    importance = random_importance(moe)
    importance[name] = np.where(np.arange(256) % 3 == np.arange(3)[:, None], 100.0, 0.01)
    llama.quantize(moe, out, "Q3_K_S", imatrix=write_imatrix(tmp_path / "imatrix.gguf", importance))
    written = tensors_of(out)[name]
    errors = (gguf.dequantize(written.data, written.tensor_type) - tensors_of(moe)[name].data) ** 2
    assert (errors.sum(axis=1) @ importance[name].T).argmin(axis=0).tolist() == [0, 1, 2]


def test_metadata_is_kept_and_names_the_imatrix(dense, out, tmp_path):
    importance = random_importance(dense)
    llama.quantize(dense, out, "Q8_0", imatrix=write_imatrix(tmp_path / "é.gguf", importance))
    before, after = ({k: f.contents() for k, f in gguf.GGUFReader(p).fields.items()} for p in (dense, out))
    assert {key: value for key, value in after.items() if before.get(key) != value and "GGUF" not in key} == {
        "general.file_type": 7,
        "general.quantization_version": 2,
        "quantize.imatrix.file": "é.gguf",
        "quantize.imatrix.dataset": "calibration.txt",
        "quantize.imatrix.entries_count": len(importance),
        "quantize.imatrix.chunks_count": 7,
    }
    assert before.keys() <= after.keys()

    with pytest.raises(ValueError, match="already Q8_0"):
        llama.quantize(out, tmp_path / "again.gguf", "Q4_0")
    llama.quantize(out, tmp_path / "again.gguf", "Q4_0", allow_requantize=True)
    assert not [key for key in gguf.GGUFReader(tmp_path / "again.gguf").fields if "imatrix" in key]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m | {"blk.2.attn_q.weight": np.ones((1, 256))}, "another model.*no tensor 'blk.2.attn_q.weight'"),
        (lambda m: m | {"blk.0.attn_q.weight": np.ones((1, 512))}, "another model.*512 values.*needs 256"),
        (lambda m: m | {"blk.0.attn_q.weight": np.ones((2, 256))}, "another model.*512 values.*needs 256"),
        (lambda m: {k: v for k, v in m.items() if "blk.0" in k}, "another model.*last layer"),
        (lambda m: {k: v for k, v in m.items() if "attn_k" not in k}, "useless.*nothing for 'blk.0.attn_k.weight'"),
    ],
)
def test_an_imatrix_must_fit(dense, out, tmp_path, change, message):
    imatrix = write_imatrix(tmp_path / "imatrix.gguf", change(random_importance(dense)))
    with pytest.raises(ValueError, match=message):
        llama.quantize(dense, out, "IQ2_XS", imatrix=imatrix)
    assert not list(out.parent.iterdir())


@pytest.mark.parametrize("dry_run", [False, True])
def test_compromises_are_logged(out, tmp_path, caplog, dry_run):
    source = write_tiny_model(tmp_path / "narrow.gguf", n_embd=96)
    importance = {name: values for name, values in random_importance(source).items() if "attn_k" not in name}
    llama.quantize(source, out, "Q5_K_S", dry_run=dry_run, imatrix=write_imatrix(tmp_path / "imatrix.gguf", importance))
    assert caplog.messages == [
        "Q5_1 stands in for Q5_K in 12 tensors whose rows are not a multiple of 256",
        "the importance matrix has nothing for 'blk.0.attn_k.weight' and 1 more",
    ]


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"type": "Q4"}, ValueError, "no mix named 'Q4'.*Q4_K_M"),
        ({"type": 15}, TypeError, "must be a str"),
        ({"type": "IQ1_S"}, ValueError, "useless without an importance matrix"),
        ({"tensor_types": {"attn_q": "IQ2_XS"}}, ValueError, "useless without an importance matrix"),
        ({"tensor_types": {"attn_q": "Q4_K_M"}}, ValueError, "did you mean Q4_K"),
        ({"tensor_types": {"": "Q4_K"}}, ValueError, "pattern is empty"),
        ({"tensor_types": ["attn_q=Q4_K"]}, TypeError, "must map"),
        ({"output_type": "I8"}, ValueError, "cannot be stored as I8"),
        ({"n_threads": 10**6}, ValueError, "limit is 1024 threads"),
        ({"imatrix": "absent.gguf"}, FileNotFoundError, "absent.gguf"),
    ],
)
def test_mistakes(dense, out, options, error_type, message):
    with pytest.raises(error_type, match=message):
        llama.quantize(dense, out, **options)
    assert not list(out.parent.iterdir())


@pytest.mark.parametrize(
    ("name", "value", "mix", "message"),
    [
        ("blk.1.ffn_up.weight", np.nan, "Q4_K_M", "row 255 of the tensor 'blk.1.ffn_up.weight' holds NaN"),
        ("blk.1.ffn_up.weight", np.inf, "F32", "'blk.1.ffn_up.weight' holds infinity"),
        ("blk.1.ffn_up.weight", 1e30, "F16", "row 255 of the tensor 'blk.1.ffn_up.weight'"),
        ("output_norm.weight", np.nan, "Q8_0", "'output_norm.weight' holds NaN"),
    ],
)
def test_a_bad_weight_is_named_and_the_old_output_stays(out, tmp_path, name, value, mix, message):
    def spoil(tensors):
        tensors[name][0].view(np.float32).flat[-1] = value

    source = write_tiny_model(tmp_path / "bad.gguf", weight_type="F32", edit=spoil)
    out.write_text("GGUF, old")
    with pytest.raises((llama.ModelFormatError, ValueError), match=message):
        llama.quantize(source, out, mix)
    assert [path.read_text() for path in out.parent.iterdir()] == ["GGUF, old"]


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize("victim", ["source.gguf", "imatrix.gguf"])
def test_an_input_is_never_the_output(tmp_path, out, link, victim):
    source = write_tiny_model(tmp_path / "source.gguf", n_layer=1)
    imatrix = write_imatrix(tmp_path / "imatrix.gguf", random_importance(source))
    before = (tmp_path / victim).read_bytes()
    if link:
        link(tmp_path / victim, out)
    with pytest.raises(ValueError, match=r"same file as the input|is the importance matrix"):
        llama.quantize(source, out if link else tmp_path / victim, imatrix=imatrix)
    assert (tmp_path / victim).read_bytes() == before


def test_a_full_disk_leaves_nothing(dense, out):
    script = """import llama, resource, sys
resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
llama.quantize(*sys.argv[1:], "Q8_0")"""
    assert "FileAccessError: cannot quantize" in python(script, dense, out).stderr
    assert not list(out.parent.iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_leaves_nothing(dense, out, number):
    script = f"""import os, sys
from llama._native.quantize import Recipe
Recipe("Q8_0").run(*sys.argv[1:], lambda share: share > 0.5 and os.kill(os.getpid(), {int(number)}))"""
    assert python(script, dense, out).returncode == -number
    # Only where files can have no name does a kill leave no partial one.
    assert not list(out.parent.glob("*" if number == signal.SIGINT or has_unnamed_files(out.parent) else "*.gguf"))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_a_tensor(tmp_path, out):
    source = write_hollow_model(tmp_path / "large.gguf", n_layer=1, extra={"large.weight": (16384, 4096)})  # 128 MiB
    script = """import re, sys, llama, numpy
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
llama.quantize(sys.argv[1], None, "Q8_0", dry_run=True)
before = peak()
llama.quantize(*sys.argv[1:], "Q8_0", n_threads=2)
print(peak() - before)"""
    assert int(python(script, source, out).stdout) < 32 * 1024


@pytest.mark.parametrize("dtype", ["BF16", "F16", "F32"])
def test_a_checkpoint_is_quantized_from_its_exact_weights(tmp_path, out, cache, dtype):
    def refine(tensors):
        tensors["model.embed_tokens.weight"] *= np.float32(1.2345e-3)

    write_checkpoint(tmp_path / "checkpoint", dtype=dtype, shards=2, edit=refine)
    llama.quantize(tmp_path / "checkpoint", out, "F32")
    exact = tensors_of(convert(tmp_path / "checkpoint", tmp_path / "exact.gguf", "f32"))
    for name, tensor in tensors_of(out).items():
        np.testing.assert_array_equal(tensor.data, exact[name].data)
    assert not list(cache.rglob("*.gguf"))
    with pytest.raises(ValueError, match="checkpoint's own files"):
        llama.quantize(tmp_path / "checkpoint", tmp_path / "checkpoint" / "config.json")


def test_a_model_is_quantized_on_first_use(hub, cache, out):
    write_checkpoint(hub.add("org/repo"), hidden_size=256, intermediate_size=256)
    with llama.Model("org/repo:q4_k_m") as model:
        assert model.metadata["general.file_type"] == 15
        assert list(cache.rglob("*.gguf")) == [model.path]
    hub.requests.clear()
    assert llama.Model("org/repo:Q4_K_M").path == model.path
    assert hub.requests == []
    assert llama.Model("org/repo:Q4_K").path == model.path
    assert llama.quantize("org/repo", out).path.read_bytes() == model.path.read_bytes()


def test_an_unwritable_output_costs_no_download(hub, out):
    write_checkpoint(hub.add("org/repo"))
    with pytest.raises(llama.FileAccessError, match="cannot write"):
        llama.quantize("org/repo", out / "absent" / "model.gguf")
    assert hub.requests == []


def test_of_a_repository_the_unquantized_file_is_taken(hub, dense, out):
    (hub.add("org/repo", "m-Q4_K_M.gguf") / "m-F16.gguf").write_bytes(dense.read_bytes())
    llama.quantize("org/repo", out, "Q8_0")
    assert hub.downloads == ["m-F16.gguf"]


def test_the_command(dense, out):
    options = ["--tensor-type", "attn_q=q8_0", "--tensor-type", "attn_[qk]=q5_0", "--output-tensor-type", "f16"]
    plan = json.loads(run(command, "--dry-run", "--json", *options, dense, "q4_0"))
    assert not list(out.parent.iterdir())
    assert f"{out}: {plan['file_bytes']:,} bytes" in run(command, *options, dense, out, "q4_0", "-t", 1)
    types = {name: tensor.type for name, tensor in llama.gguf.read(out).tensors.items()}
    assert types == plan["tensor_types"]
    assert [types[f"{name}.weight"] for name in ("blk.0.attn_q", "blk.0.attn_k", "output")] == ["Q8_0", "Q5_0", "F16"]
    assert np.isfinite(logits_of(out)).all()
    with pytest.raises(UsageError, match="PATTERN=TYPE"):
        run(command, "--tensor-type", "attn_q", dense, out, "q4_0")


def test_a_stated_role_needs_the_stated_shape(out, tmp_path):
    name = "blk.0.attn_q.weight"
    source = write_hollow_model(tmp_path / "odd.gguf", n_layer=1, extra={name: (1000, 1, 1, 256)})
    imatrix = write_imatrix(tmp_path / "imatrix.gguf", {name: np.ones((1, 256))})
    types = llama.quantize(source, out, "Q4_K_S", imatrix=imatrix).tensor_types
    assert (types[name], types["blk.0.attn_k.weight"]) == ("F16", "Q4_K")


@pytest.mark.parametrize("tied", [False, True])
def test_leaving_an_output_that_is_not_there_warns(tmp_path, caplog, tied):
    source = write_hollow_model(tmp_path / "m.gguf", n_layer=1, tied=tied)
    llama.quantize(source, None, dry_run=True, leave_output=True)
    assert ("no output.weight to leave" in caplog.text) == tied


def test_an_unsupported_checkpoint_gives_way_to_an_unquantized_file(dense, out, tmp_path, caplog):
    write_checkpoint(folder := tmp_path / "both")
    (folder / "config.json").write_text('{"model_type": "novel"}')
    with pytest.raises(llama.UnsupportedModelError):
        llama.quantize(folder, out, "Q8_0")
    (folder / "m-F16.gguf").write_bytes(dense.read_bytes())
    assert llama.quantize(folder, out, "Q8_0").tensor_types.keys() == tensors_of(dense).keys()
    assert "using the F16 GGUF file" in caplog.text


@pytest.mark.parametrize(("width", "is_lent"), [(64, True), (32, False)])
def test_a_head_borrows_the_outputs_importance_only_if_it_is_as_wide(tmp_path, out, width, is_lent):
    def head_with(name):
        importance = {name: np.random.default_rng(0).uniform(0.2, 5, (1, width if name == "output.weight" else 64))}
        imatrix = write_imatrix(tmp_path / "imatrix.gguf", importance)
        llama.quantize(source, out, "Q4_0", pure=True, imatrix=imatrix, progress=False)
        return tensors_of(out)["blk.2.nextn.shared_head_head.weight"].data.tobytes()

    file = llama.gguf.read(source := write_model("deepseek2-v3", tmp_path / "drafting"))
    llama.gguf.write(
        source, file.metadata, file.tensors | {"output.weight": file.tensors["output.weight"].decode()[:, :width]}
    )
    assert (head_with("output.weight") != head_with("token_embd.weight")) == is_lent
