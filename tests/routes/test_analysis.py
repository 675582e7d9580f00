"""Figures that can be worked out on paper."""

from dataclasses import astuple

import numpy as np
import pytest

from llama.tools.routes import Machine, analyze
from routes.traces import trace_of

CYCLE = [0, 1, 0, 2] * 11


def test_popularity_and_reuse_leave_prompts_out():
    trace = trace_of([3] * 20 + CYCLE, 4, [24] + [1] * 40, [True] + [False] * 40)
    found = analyze(trace, depths=[1, 2, 4, 64])
    assert (found.n_prompt_tokens, found.n_decoded_tokens) == (24, 40)
    assert astuple(found.popularity) == ([0.5, 0.25, 0.25, 0], [1.5], 1)
    assert list(map(astuple, found.reuse)) == [(1, 0, 0, 1), (2, 0.5, 0.5, 2), (4, 1, 1, 3)]


def test_predictors():
    early = np.array([1] * 40 + [-1] * 4, np.int16).reshape(-1, 1, 1)
    found = analyze(trace_of(CYCLE, 4, [4] + [1] * 40, [True] + [False] * 40, early=early)).predictors
    assert found == {"chance": 0.25, "last token": 0, "frequency": 0.5, "early gate": 0.25}


def test_steps_are_regrouped_between_prompts():
    trace = trace_of([0] * 15, 1, [2, 1, 1, 1, 1, 4, 5], [True, False, False, False, False, True, False]).in_steps_of(3)
    assert trace.step_sizes.tolist() == [2, 3, 1, 4, 3, 2]
    assert trace.is_prompt.tolist() == [True, False, False, True, False, False]


def test_predictions():
    """Each of two layers uses two experts, and the cache holds one of them."""
    trace = trace_of([[[0, 1], [0, 1]]] * 9, 2, is_prompt=[True] + [False] * 8, other_bytes=5000)
    machine = Machine(card=1e6, host=1e5, link=1e4, handover=0.002)
    found = analyze(trace, [1], guesses=[0, 1], acceptance=0.5, machine=machine)
    plain, guessing = found.speculation
    assert (plain.hit_rate, plain.n_bytes, plain.promotions, guessing.experts_used) == (0.5, 2000, 0, 2)
    assert plain.predicted_tokens_per_second == pytest.approx(1 / (0.005 + 2 * (0.01 + 0.002)))
    assert plain.predicted_without_cache == pytest.approx(1 / (0.005 + 0.002 + 0.02 + 0.002))
    assert guessing.predicted_tokens_per_second == pytest.approx(1.5 * plain.predicted_tokens_per_second)


def test_a_policy_that_churns_is_bound_by_the_link():
    found = analyze(trace_of([0, 1] * 10, 2), [1], machine=Machine(card=1e9, host=1e8, link=1e4))
    lru = next(outcome for outcome in found.policies if outcome.policy == "lru")
    assert (lru.promoted_bytes, lru.predicted_tokens_per_second) == (1000, pytest.approx(10))


def test_prompts_alone_cannot_be_studied():
    with pytest.raises(ValueError, match="only prompts"):
        analyze(trace_of([0], 2, is_prompt=[True]))
