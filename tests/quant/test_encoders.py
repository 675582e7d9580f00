"""The encoders of the types whose weights are independent levels, judged by the `gguf` package's decoders."""

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capi.binding import c, refused

HALF_MAX = 65504

# Squared error on unit normal weights: a few percent above what each encoder gives.
ERRORS = {
    "Q4_0": 0.0070,
    "Q4_1": 0.0055,
    "Q5_0": 0.00175,
    "Q5_1": 0.0013,
    "Q8_0": 0.00003,
    "Q2_K": 0.070,
    "Q3_K": 0.0215,
    "Q4_K": 0.0050,
    "Q5_K": 0.0012,
    "Q6_K": 0.00028,
    "IQ4_NL": 0.0056,
    "IQ4_XS": 0.0057,
    "TQ1_0": 0.2,
    "TQ2_0": 0.2,
    "MXFP4": 0.013,
    "NVFP4": 0.0068,
    "Q1_0": 0.37,
}
LIMITS = {
    "Q4_0": HALF_MAX * 7,
    "Q4_1": HALF_MAX,
    "Q5_0": HALF_MAX * 15,
    "Q5_1": HALF_MAX,
    "Q8_0": HALF_MAX * 127,
    "Q2_K": HALF_MAX * 15,
    "Q3_K": HALF_MAX * 31 * 3,
    "Q4_K": HALF_MAX * 63,
    "Q5_K": HALF_MAX * 63,
    "Q6_K": HALF_MAX * 127 * 31,
    "IQ4_NL": HALF_MAX * 113,
    "IQ4_XS": HALF_MAX * 31 * 113,
    "TQ1_0": HALF_MAX,
    "TQ2_0": HALF_MAX,
    "MXFP4": 6 * 2.0**125,
    "NVFP4": 6 * 448,
    "Q1_0": HALF_MAX,
}

every_type = pytest.mark.parametrize("name", ERRORS)
seeds = st.integers(0, 2**32 - 1)
few = settings(max_examples=15)


def every_type_but(*names):
    return pytest.mark.parametrize("name", [name for name in ERRORS if name not in names])


def call_encoder(name, values, importance=None):
    kind = gguf.GGMLQuantizationType[name]
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    values = np.ascontiguousarray(values, np.float32)
    blocks = np.full(values.size // block_size * block_bytes, 0xAA, np.uint8)
    if importance is None:
        return c.type_encode(kind, values.ctypes.data, blocks.ctypes.data, values.size), blocks
    importance = np.ascontiguousarray(importance, np.float32)
    addresses = (array.ctypes.data for array in (values, importance, blocks))
    return c.type_encode_weighted(kind, *addresses, values.size), blocks


def encode(name, values, importance=None):
    status, blocks = call_encoder(name, values, importance)
    assert status == c.STATUS_OK, c.last_error()
    return blocks


def round_trip(name, values, importance=None):
    kind = gguf.GGMLQuantizationType[name]
    blocks = encode(name, values, importance)
    decoded = np.empty(len(values), np.float32)
    assert c.type_decode(kind, blocks.ctypes.data, decoded.ctypes.data, decoded.size) == c.STATUS_OK
    if name != "Q1_0":  # The package has no decoder for it.
        np.testing.assert_array_equal(decoded, gguf.dequantize(blocks, kind))
    assert np.isfinite(decoded).all()
    return decoded.astype(np.float64)


def share_lost(values, decoded, importance=1):
    values = np.asarray(values, np.float64)
    return np.sum(importance * (decoded - values) ** 2) / np.sum(importance * values**2)


def normal(seed=0, count=4096):
    return np.random.default_rng(seed).standard_normal(count, np.float32)


def uneven(seed=0, count=4096):
    return np.random.default_rng([seed, 1]).lognormal(sigma=1.5, size=count).astype(np.float32)


@every_type
def test_error_on_normal_weights(name):
    values = normal(count=1 << 16)
    assert share_lost(values, round_trip(name, values)) < ERRORS[name]


@every_type
@few
@given(seed=seeds, exponent=st.floats(-3, 8), weighted=st.booleans())
def test_error_does_not_depend_on_magnitude(name, seed, exponent, weighted):
    values, importance = normal(seed) * 2**exponent, uneven(seed)
    decoded = round_trip(name, values, importance if weighted else None)
    assert share_lost(values, decoded, importance if weighted else 1) < 1.4 * ERRORS[name]


@pytest.mark.parametrize("name", ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "TQ1_0", "TQ2_0", "MXFP4"])
@few
@given(seed=seeds)
def test_search_beats_plain_rounding(name, seed):
    kind = gguf.GGMLQuantizationType[name]
    values = np.random.default_rng(seed).standard_t(8, 8192).astype(np.float32)
    rounded = gguf.dequantize(gguf.quantize(values, kind), kind)
    assert share_lost(values, round_trip(name, values)) < share_lost(values, rounded)


@few
@given(seed=seeds)
def test_q8_0_without_importance_has_the_usual_bytes(seed):
    values = normal(seed)
    values[:6] = 127, 0.5, -0.5, 2.5, np.nextafter(np.float32(0.5), np.float32(0)), -126.5
    np.testing.assert_array_equal(encode("Q8_0", values), gguf.quantize(values, gguf.GGMLQuantizationType.Q8_0))


@every_type
@few
@given(seed=seeds)
def test_importance_lowers_weighted_error(name, seed):
    values, importance = normal(seed, 8192), uneven(seed, 8192)
    informed, blind = round_trip(name, values, importance), round_trip(name, values)
    assert share_lost(values, informed, importance) < share_lost(values, blind, importance)


@every_type
@pytest.mark.parametrize("factor", [2.0**-100, 2.0**100])
def test_only_the_proportions_of_importance_matter(name, factor):
    np.testing.assert_array_equal(encode(name, normal(), uneven() * factor), encode(name, normal(), uneven()))


@every_type
@pytest.mark.parametrize("level", [0, 1e-44, 3e38])
def test_even_importance_is_as_good_as_none(name, level):
    assert share_lost(normal(), round_trip(name, normal(), np.full(4096, level))) < 1.1 * ERRORS[name]


@every_type
def test_weights_of_no_importance_are_still_stored(name):
    importance = np.arange(4096) // 32 % 2
    assert share_lost(normal(), round_trip(name, normal(), importance), 1 - importance) < 2 * ERRORS[name]


@every_type
@pytest.mark.parametrize("weighted", [False, True])
def test_blocks_do_not_depend_on_their_neighbours(name, weighted):
    size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]][0]
    values, importance = normal(count=7 * size), uneven(count=7 * size)
    parts = [slice(i * size, (i + 1) * size) for i in range(7)]
    *singly, together = (encode(name, values[at], importance[at] if weighted else None) for at in [*parts, slice(None)])
    np.testing.assert_array_equal(np.concatenate(singly), together)


@every_type
@pytest.mark.parametrize("importance", [None, np.zeros(512), np.ones(512)])
def test_zeros_stay_zeros(name, importance):
    assert not round_trip(name, np.zeros(512), importance).any()


@every_type_but("Q1_0")
def test_zero_groups_stay_zeros_among_others(name):
    values = normal()
    values[64:128] = 0
    assert not round_trip(name, values)[64:128].any()


@every_type
@pytest.mark.parametrize("value", [0.3, -0.3, 1000.1, -77.7])
def test_constant_blocks(name, value):
    tolerance = {"MXFP4": 0.2, "NVFP4": 0.04}.get(name, 0.001)
    np.testing.assert_allclose(round_trip(name, np.full(256, value)), value, rtol=tolerance)


@pytest.mark.parametrize("name", ["Q4_1", "Q5_1", "Q2_K", "Q4_K", "Q5_K"])
@pytest.mark.parametrize("mean", [-10, 10])
def test_minimums_take_up_a_shift(name, mean):
    values = normal() + mean
    assert np.mean((round_trip(name, values) - values) ** 2) < 1.5 * ERRORS[name]


@every_type_but("Q1_0", "IQ4_NL", "IQ4_XS")  # They have no level for zero.
@few
@given(seed=seeds, scale=st.floats(2.0**-10, 64, width=16), density=st.floats(0.02, 1), weighted=st.booleans())
def test_ternary_weights_are_exact(name, seed, scale, density, weighted):
    if name in ("MXFP4", "NVFP4"):
        scale = 2.0 ** np.round(np.log2(scale))
    values = np.sign(normal(seed)) * (np.random.default_rng(seed).random(4096) < density) * scale
    importance = uneven(seed) if weighted or name == "Q8_0" else None
    np.testing.assert_array_equal(round_trip(name, values, importance), values)


@every_type
@few
@given(seed=seeds, first_weighted=st.booleans(), then_weighted=st.booleans())
def test_quantized_weights_are_exact(name, seed, first_weighted, then_weighted):
    once = round_trip(name, normal(seed) / 16, uneven(seed) if first_weighted else None)
    importance = uneven(seed + 1) if then_weighted or name == "Q8_0" else None
    np.testing.assert_array_equal(round_trip(name, once, importance), once)


@every_type
@pytest.mark.parametrize("magnitude", [1e-44, 1e-38, 1e-30, 1e-20, 1e-9, 1e-7, 1e-6, 1e-5, 1e-4])
@pytest.mark.parametrize("importance", [None, np.ones(4096)])
def test_tiny_weights_err_by_little(name, magnitude, importance):
    values = normal() * np.float32(magnitude)
    errors = round_trip(name, values, importance) - values
    assert np.sqrt(np.mean(errors**2)) <= max(1.05 * magnitude, 2.0**-21)  # A few steps of the smallest half.


@every_type
@pytest.mark.parametrize("importance", [None, np.ones(4096)])
def test_the_largest_weights(name, importance):
    values = np.clip(normal() / 3, -1, 1).astype(np.float64) * LIMITS[name]
    assert share_lost(values, round_trip(name, values, importance)) < 1.5 * ERRORS[name]


@every_type
@few
@given(seed=seeds, spread=st.floats(0, 12))
def test_wild_magnitudes_are_stored(name, seed, spread):
    random = np.random.default_rng(seed)
    values = np.clip(normal(seed) * random.lognormal(0, spread, 4096), -LIMITS[name], LIMITS[name])
    importance = random.lognormal(0, spread / 4, 4096)
    assert share_lost(values, round_trip(name, values, importance), importance) < 1.01


@every_type
@pytest.mark.parametrize("factor", [np.nan, np.inf, -np.inf, 1.001, -1.001])
@pytest.mark.parametrize("importance", [None, np.ones(4096)])
def test_a_value_that_cannot_be_stored_is_refused(name, factor, importance):
    values = normal()
    values[-1] = factor * LIMITS[name]
    with refused(f"cannot be stored as {name}"):
        call_encoder(name, values, importance)


@pytest.mark.parametrize("name", ["F16", "Q8_0", "Q4_0", "Q4_K"])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -1])
def test_bad_importance_is_refused(name, bad):
    importance = uneven()
    importance[-1] = bad
    with refused("importance must be finite and not negative"):
        call_encoder(name, normal(), importance)
