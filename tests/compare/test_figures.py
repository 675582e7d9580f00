"""The arithmetic of a comparison, on made-up times."""

import random
from collections import Counter

import pytest

from llama.tools.compare.driver import order_of
from llama.tools.compare.ratios import Ratio, critical_t
from llama.tools.compare.report import rows_of
from llama.tools.compare.subject import Sample
from llama.tools.load import Reply
from llama.traffic import WeightTraffic


@pytest.mark.parametrize(("degrees", "tabled"), [(1, 12.706), (2, 4.303), (5, 2.571), (30, 2.042), (999, 1.962)])
def test_critical_values_are_those_of_the_tables(degrees, tabled):
    assert critical_t(degrees) == pytest.approx(tabled, abs=5e-4)


def test_intervals_hold_the_true_ratio_95_times_in_100_however_the_machine_wanders():
    rng, n_covering = random.Random(0), 0
    for _ in range(2000):
        moods = [rng.uniform(1, 5) for _ in range(4)]
        ratio = Ratio.of(*([speed * mood * rng.lognormvariate(0, 0.02) for mood in moods] for speed in (3, 2)))
        assert ratio.high / ratio.low < 1.3
        n_covering += ratio.low < 1.5 < ratio.high
    assert n_covering / 2000 == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize("names", ["ab", "abc", "abcde"])
def test_no_configuration_goes_earlier_than_another(names):
    orders = [order_of(list(names), round_) for round_ in range(2 * len(names))]
    assert {orders[0].index(name) + orders[1].index(name) for name in names} == {len(names) - 1}
    assert Counter(order[0] for order in orders) == dict.fromkeys(names, 2)


def sample(arrivals, traffic=None):
    return Sample.of(Reply(10, arrivals, prompt_tokens=104, cached_tokens=4, completion_tokens=7), traffic)


def test_rates_leave_out_cached_tokens_and_the_first_of_the_reply():
    base, other = rows_of(
        "test",
        {
            "base": [sample([12, 15]), sample([18, 30])],
            "other": [sample([11, 12], WeightTraffic(9, 1, 100, 0)), sample([14, 18], WeightTraffic(3, 27, 300, 50))],
        },
    )
    assert (base.prefill.mean, base.decode.mean, base.first_token_seconds.mean) == pytest.approx((25, 1, 4))
    assert (base.decode.ratio, base.hit_rate, base.promoted_bytes) == (None, None, None)
    assert (other.prefill.ratio.value, other.decode.ratio.low, other.decode.ratio.high) == pytest.approx((2, 3, 3))
    assert (other.hit_rate, other.promoted_bytes, other.streamed_bytes) == (0.3, 200, 25)


def test_a_reply_in_one_piece_has_no_rate_of_decoding():
    base, other = rows_of("test", {"base": [sample([11]), sample([11, 12])], "other": [sample([11, 12])] * 2})
    assert (base.decode, other.decode.ratio) == (None, None)
    assert other.prefill.ratio.value == 1
