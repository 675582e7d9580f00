"""The encoders of the IQ1, IQ2 and IQ3 types, read back by the gguf package."""

from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capi.binding import c, refused

Kind = gguf.GGMLQuantizationType
# Relative squared error on normal weights, without and with importance: about 2% above what the encoders reach.
BOUNDS = {
    Kind.IQ1_S: (0.218, 0.174),
    Kind.IQ1_M: (0.185, 0.135),
    Kind.IQ2_XXS: (0.113, 0.0775),
    Kind.IQ2_XS: (0.0855, 0.058),
    Kind.IQ2_S: (0.0592, 0.045),
    Kind.IQ3_XXS: (0.0324, 0.0213),
    Kind.IQ3_S: (0.0173, 0.0124),
}
LARGEST = 65504 * 15

pytestmark = pytest.mark.parametrize("kind", BOUNDS, ids=lambda kind: kind.name)
seeds = st.integers(0, 2**32 - 1)


def encode(kind, values, importance=None):
    values = np.ascontiguousarray(values, np.float32)
    blocks = np.full((values.size // 256, gguf.GGML_QUANT_SIZES[kind][1]), 0xA5, np.uint8)
    if importance is None:
        status = c.type_encode(kind, values.ctypes.data, blocks.ctypes.data, values.size)
    else:
        importance = np.ascontiguousarray(importance, np.float32)
        status = c.type_encode_weighted(
            kind, values.ctypes.data, importance.ctypes.data, blocks.ctypes.data, values.size
        )
    return blocks if status == c.STATUS_OK else None


def round_trip(kind, values, importance=None):
    return gguf.dequantize(encode(kind, values, importance), kind).reshape(values.shape).astype(np.float64)


def error(values, restored, importance=1.0):
    return np.sum(importance * (values - restored) ** 2) / np.sum(importance * values**2)


def weights(n_blocks, seed=0):
    return np.random.default_rng(seed).normal(0, 0.02, (n_blocks, 256))


def importance_of(values, seed=1):
    return np.random.default_rng(seed).lognormal(0, 1, values.shape)


def test_error_on_normal_weights(kind):
    values = weights(128)
    assert error(values, round_trip(kind, values)) < BOUNDS[kind][0]


def test_importance_lowers_the_weighted_error(kind):
    values = weights(128)
    importance = importance_of(values)
    weighted = error(values, round_trip(kind, values, importance), importance)
    assert weighted < BOUNDS[kind][1]
    assert weighted < 0.85 * error(values, round_trip(kind, values), importance)


def test_weights_keep_half_of_the_length_that_least_squares_would_lose(kind):
    values = weights(128)
    restored = round_trip(kind, values)
    gain = np.sum(values * restored) / np.sum(values**2)
    assert 0.4 < (1 - gain) / error(values, restored) < 0.6


def test_no_other_entry_fits_better(kind):
    """Against every entry of the codebook, with the signs, shifts and group scales that were stored."""
    values = weights(4)
    importance = importance_of(values)
    blocks = encode(kind, values, importance)
    # Where the low bytes of the first group's entries are.
    places = {Kind.IQ1_M: [0, 1], Kind.IQ2_XS: [2, 4]}.get(kind, [2, 3, 4, 5])
    for block, row, weight in zip(blocks, values, importance, strict=True):
        restored = gguf.dequantize(block, kind)
        shrink = np.sum(weight * row * restored) / np.sum(weight * restored**2)
        for place in places:
            others = np.tile(block, (256, 1))
            others[:, place] = np.arange(256)
            errors = np.sum(weight * (row - shrink * gguf.dequantize(others, kind)) ** 2, axis=1)
            assert errors[block[place]] < errors.min() * 1.001


def test_zeros_stay_zeros(kind):
    values = weights(3)
    values[1] = 0
    for importance in (None, importance_of(values)):
        restored = round_trip(kind, values, importance)
        assert not restored[1].any()
        assert error(values, restored) < 2 * BOUNDS[kind][0]


def test_a_group_of_zeros_stays_small(kind):
    values = weights(8)
    values[:, 32:64] = 0
    assert np.abs(round_trip(kind, values)[:, 32:64]).max() < 0.02 / 20


@pytest.mark.parametrize("level", [0, 1e-42, 1, 3e38])
def test_even_importance_is_the_same_as_none(kind, level):
    values = weights(4)
    np.testing.assert_array_equal(encode(kind, values, np.full(values.shape, level)), encode(kind, values))


def test_weights_of_no_importance_are_still_fitted(kind):
    values = weights(32)
    importance = np.ones(values.shape)
    importance[:, 64:128] = 0
    restored = round_trip(kind, values, importance)
    assert error(values[:, 64:128], restored[:, 64:128]) < 1.3 * BOUNDS[kind][0]


@pytest.mark.parametrize("value", [1, -1, 0.003, -250, LARGEST, -LARGEST])
def test_constant_blocks(kind, value):
    values = np.full((1, 256), float(value))
    assert error(values, round_trip(kind, values)) < 1e-5


def test_a_lone_outlier_is_kept(kind):
    values = np.eye(256)[:32] * np.resize([5.0, -5.0, -5.0], (32, 1))
    restored = round_trip(kind, values)
    # Where no code is zero, the zeros beside it hold it back by up to half.
    np.testing.assert_array_equal(np.abs(restored).argmax(axis=1), np.arange(32))
    np.testing.assert_allclose(np.diag(restored), np.diag(values), rtol=0.5)


@pytest.mark.parametrize("size", [1e-45, 1e-38, 1e-20, 1e-9, 3e-8, 1e-7, 1e-6])
def test_tiny_values_are_no_worse_than_zeros(kind, size):
    values = weights(8) * 50 * size
    assert error(values, round_trip(kind, values)) <= 1


@pytest.mark.parametrize("value", [LARGEST * 1.001, -1e12, 3e38, np.inf, np.nan])
def test_what_no_scale_reaches_is_refused(kind, value):
    values = weights(2)
    values[1, 77] = value
    with refused(f"cannot be stored as {kind.name}"):
        assert encode(kind, values) is None


def test_blocks_are_independent_of_their_neighbours_and_of_threads(kind):
    values = weights(16)
    importance = importance_of(values)
    with ThreadPoolExecutor(4) as pool:
        singly = list(pool.map(encode, [kind] * len(values), values, importance))
    np.testing.assert_array_equal(np.concatenate(singly), encode(kind, values, importance))


@settings(max_examples=20)
@given(seed=seeds, exponent=st.integers(-12, 17))
def test_error_does_not_depend_on_size(kind, seed, exponent):
    values = weights(8, seed) * 50 * 2.0**exponent
    assert error(values, round_trip(kind, values)) < 1.15 * BOUNDS[kind][0]


@settings(max_examples=40)
@given(seed=seeds, tail=st.floats(0.5, 10), density=st.floats(0.02, 1), spread=st.floats(0, 12))
def test_wild_blocks_are_finite_and_better_than_zeros(kind, seed, tail, density, spread):
    rng = np.random.default_rng(seed)
    values = rng.standard_t(tail, 256).clip(-LARGEST, LARGEST) * (rng.random(256) < density)
    importance = rng.lognormal(0, spread, 256) * (rng.random(256) < 0.9)
    values[0], importance[0] = 1, importance.max()
    restored = round_trip(kind, values, importance)
    assert np.isfinite(restored).all()
    assert error(values, restored, importance + 1e-6 * importance.max()) < 1
