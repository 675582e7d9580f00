"""Each stage against its numpy statement, from raw logits and from an array in any order."""

import ctypes

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from capi.binding import c, refused, succeeds
from sampling import statements
from sampling.harness import DEFAULT_FILTERS, apply, chain, prime, sample, seen_after, stage


@st.composite
def some_logits(draw):
    """Sizes around the native blocks, with ties, runs in order and values that are not finite."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    size = draw(st.sampled_from([1, 2, 7, 127, 128, 129, 1000, 6000]))
    logits = rng.standard_normal(size) * draw(st.sampled_from([0, 0.01, 1, 4, 50])) + draw(st.sampled_from([0, -9, 30]))
    logits = draw(st.sampled_from([np.asarray, np.round, np.sort]))(logits)
    for odd in draw(st.lists(st.sampled_from([-np.inf, np.nan, np.inf]), max_size=2)):
        logits[rng.random(size) < draw(st.sampled_from([0.002, 0.5, 0.99]))] = odd
    return logits.astype(np.float32)


def floats(low, high):
    return st.floats(low, high, width=32, allow_subnormal=False)


seeds = st.integers(0, 2**32 - 2)
min_keeps = st.sampled_from([0, 1, 5, 200, 2**63])
penalty_options = st.tuples(st.sampled_from([-1, 0, 1, 5, 64]), floats(0.5, 2), floats(-1, 1), floats(-1, 1))
histories = st.lists(st.integers(0, 8) | st.integers(0, 7000), max_size=30)
filters = st.one_of(
    st.tuples(st.just("top_k"), st.integers(-1, 300)),
    st.tuples(st.just("top_p"), floats(0, 1), min_keeps),
    st.tuples(st.just("min_p"), floats(0, 1), min_keeps),
    st.tuples(st.just("temp"), floats(0, 3)),
    penalty_options.map(lambda options: ("penalties", *options)),
)


def shuffled(logits):
    return np.random.default_rng(0).permutation(len(logits))


def left_by(stages, logits, history=()):
    """The survivors in order of id, which must be the same bits on both paths."""
    with chain(*stages) as sampler, succeeds():
        prime(sampler, history)
        from_array, _ = apply(sampler, logits, shuffled(logits))
    from_raw = np.sort(seen_after(stages, logits, history), order="id")
    from_array = np.sort(from_array, order="id")
    assert from_raw["id"].tolist() == from_array["id"].tolist()
    np.testing.assert_array_equal(from_raw["logit"], from_array["logit"])
    return from_raw


def assert_are_the_best(kept, logits):
    assert kept["id"].tolist() == sorted(statements.ranking(logits)[: len(kept)])
    np.testing.assert_array_equal(kept["logit"], statements.cleaned(logits)[kept["id"]])


@given(some_logits(), st.integers(-1, 50) | st.integers(0, 7000))
def test_top_k(logits, k):
    kept = left_by([("top_k", k)], logits)
    assert len(kept) == (min(k, len(logits)) if k > 0 else len(logits))
    assert_are_the_best(kept, logits)


@given(some_logits(), floats(0, 1), min_keeps)
def test_top_p(logits, p, min_keep):
    kept = left_by([("top_p", p, min_keep)], logits)
    fewest, most = (max(statements.nucleus_size(logits, p + slack), min_keep) for slack in (-2e-6, 2e-6))
    assert min(fewest, len(logits)) <= len(kept) <= most
    assert_are_the_best(kept, logits)


@given(some_logits(), floats(0, 1), min_keeps)
def test_min_p(logits, p, min_keep):
    kept = left_by([("min_p", p, min_keep)], logits)
    ratios = np.exp(-statements.gaps(logits))
    fewest, most = (max(int((ratios >= p * slack).sum()), min_keep) for slack in (1.0001, 0.9999))
    assert min(fewest, len(logits)) <= len(kept) <= most
    assert_are_the_best(kept, logits)


@given(some_logits(), floats(2**-10, 100))
def test_temperature(logits, t):
    np.testing.assert_array_equal(left_by([("temp", t)], logits)["logit"], statements.cleaned(logits) / np.float32(t))


@given(some_logits(), penalty_options, histories)
def test_penalties(logits, options, history):
    kept = left_by([("penalties", *options)], logits, history)
    np.testing.assert_allclose(kept["logit"], statements.penalized(logits, history, *options), rtol=1e-6, atol=2e-5)


@given(some_logits())
def test_greedy(logits):
    assume((logits > -np.inf).any())
    with chain(("greedy",)) as sampler:
        assert sample(sampler, logits) == statements.ranking(logits)[0]


@given(some_logits(), seeds)
def test_dist(logits, seed):
    assume((logits > -np.inf).any())
    with chain(("dist", seed)) as sampler:
        assert [sample(sampler, logits) for _ in range(4)] == [statements.draw(logits, seed, step) for step in range(4)]


@given(some_logits(), st.lists(filters, max_size=5), histories, seeds)
def test_any_chain_gives_the_same_from_raw_logits_and_from_an_array(logits, stages, history, seed):
    assume((logits > -np.inf).any())
    left_by(stages, logits, history)
    before = logits.tobytes()
    with chain(*stages, ("dist", seed)) as sampler, succeeds():
        prime(sampler, history)
        for _ in range(3):
            twin = c.sampler_clone(sampler)
            kept, array = apply(twin, logits, shuffled(logits))
            c.sampler_free(twin)
            assert sample(sampler, logits) == kept["id"][array.selected]
    assert logits.tobytes() == before


@pytest.mark.parametrize("stages", [[("top_k", 40)], [("top_p", 0.9, 1)], [*DEFAULT_FILTERS, ("dist", 1)]])
def test_top_k_and_top_p_hand_over_a_sorted_array(stages):
    logits = np.random.default_rng(0).standard_normal(3000).round(1)
    with chain(*stages) as sampler:
        kept, array = apply(sampler, logits, shuffled(logits))
    assert array.sorted
    assert kept["id"].tolist() == statements.ranking(logits)[: len(kept)].tolist()


def test_penalties_unsort_an_array():
    with chain(("top_k", 3)) as first, chain(("penalties", 1, 1, 0, 5)) as second:
        kept, array = apply(first, [3, 2, 1])
        prime(second, [0])
        assert array.sorted
        c.sampler_apply(second, ctypes.byref(array))
    assert kept["logit"].tolist() == [-2, 2, 1]
    assert not array.sorted


def test_dist_fills_in_probabilities():
    logits = np.random.default_rng(0).standard_normal(500) * 3
    with chain(("dist", 1)) as sampler:
        kept, _ = apply(sampler, logits)
    np.testing.assert_allclose(kept["p"], statements.softmax(logits), rtol=3e-6, atol=1e-12)


@pytest.mark.parametrize(("p", "count"), [(0, 1), (0.25, 1), (0.26, 2), (0.5, 2), (0.75, 3), (1, 4)])
def test_top_p_stops_where_the_mass_reaches_p_exactly(p, count):
    assert left_by([("top_p", p, 1)], np.zeros(4))["id"].tolist() == list(range(count))


@pytest.mark.parametrize("t", [0, -1, 1e-40])
@pytest.mark.parametrize("logits", [[1, 3, 2, 3], [-3, -1, -2, -1]])
def test_a_vanishing_temperature_leaves_the_best(t, logits):
    assert left_by([("temp", t)], logits)["id"].tolist() == [1]


@pytest.mark.parametrize("logits", [[-np.inf] * 300, [np.nan] * 300, [np.nan, -np.inf]])
@pytest.mark.parametrize("stages", [[("greedy",)], [("dist", 1)], [*DEFAULT_FILTERS, ("dist", 1)]])
def test_nothing_to_choose_is_an_error(logits, stages):
    with chain(*stages) as sampler:
        with refused("every logit is NaN or minus infinity"):
            assert sample(sampler, logits) == -1
        assert sample(sampler, [-np.inf, 0]) == 1


def test_probabilities_out_of_range_turn_a_filter_off():
    with chain(("top_p", 1.1, 1), ("min_p", -1, 1)) as sampler:
        assert len(apply(sampler, [9, 0, -9])[0]) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *[((name, p, 1), f"{name} must be finite") for name in ("top_p", "min_p") for p in (np.inf, np.nan)],
        (("temp", np.nan), "temperature must be finite"),
        (("temp", np.inf), "temperature must be finite"),
        (("penalties", -2, 1, 0, 0), "window"),
        (("penalties", 8, 0, 0, 0), "repeat penalty must be above 0"),
        (("penalties", 8, np.nan, 0, 0), "repeat penalty must be finite"),
        (("penalties", 8, 1, np.inf, 0), "frequency"),
        (("penalties", 8, 1, 0, np.nan), "presence"),
    ],
)
def test_bad_parameters(arguments, message):
    with refused(message):
        assert stage(*arguments) is None
