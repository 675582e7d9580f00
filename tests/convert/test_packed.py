"""Checkpoints in FP8 and MXFP4."""

import json

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import llama
from families.case import all_cases, read_fixture
from llama.convert import convert, recipes
from llama.convert.packed import E4M3_VALUES
from support.checkpoints import write_checkpoint

E2M1_VALUES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)
GATE = "model.layers.0.mlp.gate_proj"


def tensors_of(folder, weight_type="f32"):
    path = convert(folder, folder.with_suffix(".gguf"), weight_type, progress=False)
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def write_fp8(folder, scales_shape):
    """Stores one 96 x 64 matrix in FP8, and returns its codes and scales."""
    tensors = write_checkpoint(folder, quantization_config={"quant_method": "fp8"})
    rng = np.random.default_rng(0)
    codes = rng.choice(np.setdiff1d(np.arange(256), [127, 255]), (96, 64)).astype(np.uint8)
    scales = np.array(rng.uniform(0.01, 0.02, scales_shape), np.float32)
    extras = {f"{GATE}.weight_scale_inv": scales, f"{GATE}.activation_scale": np.ones((), np.float32)}
    path = folder / "model.safetensors"
    save_file(tensors | extras | {f"{GATE}.weight": codes}, path)

    data = path.read_bytes()  # numpy has no type for it
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    header[f"{GATE}.weight"]["dtype"] = "F8_E4M3"
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data[end:])
    return codes, scales


def test_e4m3_has_the_values_of_its_specification():
    expected = {0x00: 0, 0x01: 2**-9, 0x07: 7 * 2**-9, 0x08: 2**-6, 0x38: 1, 0x3C: 1.5, 0x7E: 448, 0xC0: -2}
    assert {code: E4M3_VALUES[code] for code in expected} == expected
    assert np.flatnonzero(np.isnan(E4M3_VALUES)).tolist() == [0x7F, 0xFF]


@pytest.mark.parametrize(
    ("scales_shape", "tile"), [((), (96, 64)), ((96, 1), (1, 64)), ((2, 4), (64, 16)), ((3, 2), (32, 32))]
)
def test_fp8_weights_are_multiplied_by_the_scale_of_their_tile(tmp_path, monkeypatch, scales_shape, tile):
    monkeypatch.setattr(recipes, "PIECE_WEIGHTS", 64 * 7)
    codes, scales = write_fp8(tmp_path / "model", scales_shape)
    expected = E4M3_VALUES[codes] * np.kron(np.atleast_2d(scales), np.ones(tile, np.float32))[:96]
    np.testing.assert_array_equal(tensors_of(tmp_path / "model")["blk.0.ffn_gate.weight"].data, expected)


@pytest.mark.parametrize("scales_shape", [(5, 1), (96,), (0, 1), (2, 2, 2)])
def test_fp8_scales_must_fit(tmp_path, scales_shape):
    write_fp8(tmp_path / "model", scales_shape)
    with pytest.raises(llama.ModelFormatError, match=r"weight_scale_inv.* do not fit"):
        tensors_of(tmp_path / "model")


@pytest.fixture
def mxfp4(tmp_path):
    name = "gpt-oss-mxfp4"
    return all_cases()[name].write_checkpoint(tmp_path / "model", read_fixture(name)["shapes"])


@pytest.mark.parametrize(
    ("role", "source", "rows"),
    [("gate", "gate_up", slice(0, None, 2)), ("up", "gate_up", slice(1, None, 2)), ("down", "down", slice(None))],
)
def test_mxfp4_is_kept_without_loss(mxfp4, role, source, rows):
    stored = load_file(mxfp4 / "model.safetensors")
    blocks, scales = (stored[f"model.layers.1.mlp.experts.{source}_proj_{part}"] for part in ("blocks", "scales"))
    values = E2M1_VALUES[np.stack([blocks & 15, blocks >> 4], axis=-1)] * 2.0 ** (scales[..., None, None] - 127.0)

    tensor = tensors_of(mxfp4, "q8_0")[f"blk.1.ffn_{role}_exps.weight"]
    assert tensor.tensor_type == gguf.GGMLQuantizationType.MXFP4
    expected = values.reshape(*scales.shape[:2], -1)[:, rows]
    np.testing.assert_array_equal(gguf.dequantize(tensor.data, tensor.tensor_type), expected)


@pytest.mark.parametrize(
    ("parts", "damage", "named"),
    [
        (["scales"], lambda values: np.full_like(values, 255), "NaN"),
        (["scales"], lambda values: values[:, :5].copy(), "do not fit"),
        (["scales", "blocks"], lambda values: values[:, :5].copy(), "has the shape"),
        (["scales", "blocks"], lambda values: values.repeat(2, axis=1), "has the shape"),
    ],
)
@pytest.mark.parametrize("source", ["gate_up", "down"])
def test_damaged_mxfp4(mxfp4, source, parts, damage, named):
    stored = load_file(mxfp4 / "model.safetensors")
    names = [f"model.layers.0.mlp.experts.{source}_proj_{part}" for part in parts]
    save_file(stored | {name: damage(stored[name]) for name in names}, mxfp4 / "model.safetensors")
    with pytest.raises(llama.ModelFormatError, match=named):
        tensors_of(mxfp4)
