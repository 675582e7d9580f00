import numpy as np
import pytest

import llama

FLAT = np.zeros(261, np.float32)
OPEN = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0}


def logits_of(*probabilities):
    return np.concatenate([np.log(probabilities), np.full(261 - len(probabilities), -np.inf)])


def draws(sampler, logits=FLAT, count=20):
    return [sampler.sample(logits) for _ in range(count)]


def test_seeds(tiny):
    assert draws(llama.Sampler(tiny)) != draws(llama.Sampler(tiny))
    assert (
        draws(llama.Sampler(tiny, seed=1)) == draws(llama.Sampler(tiny, seed=1)) != draws(llama.Sampler(tiny, seed=0))
    )


def test_clone_and_reset(tiny):
    sampler = llama.Sampler(tiny, seed=1)
    first = draws(sampler)
    assert draws(sampler.clone()) == draws(sampler) != first
    sampler.reset()
    assert draws(sampler) == first


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, 4),
        ({"temperature": 0}, 1),
        ({"top_k": 3}, 3),
        ({"top_p": 0.6}, 2),
        ({"min_p": 0.4}, 3),
        ({"top_p": 0.6, "temperature": 100}, 2),  # Temperature comes last.
        ({"top_k": 2, "top_p": 0.5}, 1),  # Top-p sees what top-k has left.
    ],
)
def test_filters(tiny, options, kept):
    sampler = llama.Sampler(tiny, seed=1, **OPEN | options)
    assert set(draws(sampler, logits_of(0.4, 0.3, 0.2, 0.1), 200)) == set(range(kept))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0, 0, 0, 0]),
        ({"repeat_penalty": 2}, [1, 0, 0, 0]),
        ({"presence_penalty": 1}, [1, 0, 0, 0]),
        ({"frequency_penalty": 1}, [1, 0, 1, 0]),
        ({"presence_penalty": 1, "penalty_last_n": 1}, [1, 0, 1, 0]),
    ],
)
def test_penalties_count_accepted_and_sampled_tokens(tiny, options, expected):
    sampler = llama.Sampler(tiny, temperature=0, **options)
    sampler.accept(0)
    logits = np.array([10, 9.5, *[0] * 259], np.float32)
    assert draws(sampler, logits, 4) == expected
    assert logits[0] == 10


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("temperature", value) for value in (-1, float("nan"), float("inf"), 1e300, 10**400, "1")],
        *[("seed", value) for value in (-1, 2**32 - 1, 2**64, 1.5)],
        *[("top_k", -1), ("top_k", 2**31), ("top_p", 1.1), ("min_p", -0.1), ("repeat_penalty", 0)],
        *[("frequency_penalty", float("nan")), ("presence_penalty", None), ("penalty_last_n", -2)],
    ],
    ids=lambda value: str(value)[:20],
)
def test_wrong_options(tiny, name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        llama.Sampler(tiny, **{name: value})


def test_logits_in_any_layout_and_of_one_shape(tiny):
    with llama.Sampler(tiny, temperature=0) as sampler:
        assert sampler.sample(list(range(261))) == 260
        assert sampler.sample(np.arange(261, dtype=np.float32)[::-1]) == 0
        for logits in [FLAT[1:], FLAT[None], FLAT * np.nan]:
            with pytest.raises(ValueError, match="logit"):
                sampler.sample(logits)
        with pytest.raises(TypeError):
            sampler.sample(None)
    with pytest.raises(llama.ClosedError):
        sampler.sample(FLAT)
