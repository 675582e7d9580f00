"""The cache's policies, against plain statements of them."""

import ctypes
import itertools

import numpy as np
import pytest

from capi.binding import c, refused, types
from llama.tools.routes import Cache, replay
from llama.tools.routes.replays import POLICIES
from routes.traces import random_trace, steps_of, trace_of


def most_hits(trace, n_slots, shared):
    """By trying every way to keep, after each step, some of what was held or used."""
    best = {frozenset(): 0}
    for used, is_prompt in zip(steps_of(trace), trace.is_prompt, strict=True):
        reached = {}
        for held, before in best.items():
            hits = before + (0 if is_prompt else len(held & used))
            pools = [held | used] if shared else [{e for e in held | used if e[0] == n} for n in range(trace.n_layers)]
            room = n_slots * trace.n_layers // len(pools)
            for parts in itertools.product(*(itertools.combinations(pool, min(room, len(pool))) for pool in pools)):
                kept = frozenset(itertools.chain(*parts))
                reached[kept] = max(reached.get(kept, 0), hits)
        best = reached
    return max(best.values())


@pytest.mark.parametrize("shared", [False, True])
def test_the_optimum_is_what_brute_force_finds(shared):
    rng = np.random.default_rng(1)
    for _ in range(40):
        trace, n_slots = random_trace(rng, 9, 2, 4, rng.integers(1, 3)), rng.integers(0, 3)
        found = replay(trace, n_slots, Cache(policy="optimum", shared=shared))
        assert found.hits.sum() == most_hits(trace, n_slots, shared)


def test_a_textbook_string():
    """LRU faults 12 times with three frames. The optimum's usual 9 are 8 for a cache that may decline a page."""
    trace = trace_of([7, 0, 1, 2, 0, 3, 0, 4, 2, 3, 0, 3, 2, 1, 2, 0, 1, 7, 0, 1], 8)
    assert replay(trace, 3, Cache(policy="lru")).misses.sum() == 12
    optimum = replay(trace, 3, Cache(policy="optimum"))
    assert optimum.misses.sum() == 20 - most_hits(trace, 3, False) == 8
    assert optimum.promotions.sum() == 4  # Of 0, 2, 3 and the second 1: any other would never be hit.


@pytest.mark.parametrize("seed", range(30))
def test_no_policy_beats_the_optimum_or_passes_its_limits(seed):
    rng = np.random.default_rng(seed)
    trace, n_slots, shared = random_trace(rng, 150, 3, 12, 3), rng.integers(0, 13), bool(seed % 2)
    used = [0 if skip else len(step) for step, skip in zip(steps_of(trace), trace.is_prompt, strict=True)]
    optimum = replay(trace, n_slots, Cache(policy="optimum", shared=shared))
    for policy, budget in itertools.product(POLICIES, [None, 0, 1, 4]):
        constants = {"memory": rng.uniform(1, 50), "margin": rng.uniform(0, 3)}
        found = replay(trace, n_slots, Cache(policy=policy, shared=shared, budget=budget, prompt_budget=6, **constants))
        assert (found.hits + found.misses).sum(axis=1).tolist() == used
        assert found.hits.sum() <= optimum.hits.sum()
        assert (found.hits.sum(axis=1) <= 3 * n_slots).all() if shared else (found.hits <= n_slots).all()
        if policy != "optimum" and budget is not None:
            assert (found.promotions.sum(axis=1) <= np.where(trace.is_prompt, 6, budget)).all()
        if policy == "static":
            assert found.promotions.sum() <= 3 * n_slots


def test_frequency_is_as_stated():
    chosen = np.random.default_rng(2).geometric(0.3, 2000).clip(max=9).tolist()
    scores, held, hits = np.zeros(10, np.float32), set(), []
    for expert in chosen:
        hits.append(expert in held)
        scores *= np.float32(1 - 1 / 16)
        scores[expert] += 1
        worst = min(held, key=scores.__getitem__, default=None)
        if len(held) < 3:
            held.add(expert)
        elif expert not in held and scores[expert] - scores[worst] > 0.75:
            held ^= {worst, expert}
    found = replay(trace_of(chosen, 10), 3, Cache(memory=16, margin=0.75))
    assert found.hits[:, 0].tolist() == hits
    assert 10 < found.promotions.sum() < found.misses.sum() / 2


def test_a_budget_goes_to_the_greatest_gain():
    prompt = [[[0], [0]], [[1], [0]], [[2], [0]]]
    found = replay(trace_of([*prompt, [[2], [0]]], 3, [3, 1], [True, False]), 1, Cache(prompt_budget=1))
    assert found.promotions[0].tolist() == found.hits[1].tolist() == [0, 1]


def test_a_pool_lends_one_layers_slots_to_another():
    trace = trace_of([[[0], [step % 3]] for step in range(30)], 4)
    assert [replay(trace, 2, Cache(policy="lru", shared=shared)).misses.sum() for shared in (False, True)] == [31, 4]


@pytest.mark.parametrize(
    ("n_slots", "cache"),
    [(5, {}), (1, {"policy": "mru"}), (1, {"budget": -1}), (1, {"memory": 0}), (1, {"margin": -1})],
)
def test_wrong_settings(n_slots, cache):
    with pytest.raises(ValueError, match="must be"):
        replay(trace_of([0, 1], 4), n_slots, Cache(**cache))


@pytest.mark.parametrize("policy", [0, 3])
@pytest.mark.parametrize(
    ("of_routes", "of_params", "message"),
    [
        ({"n_experts": 2}, {}, "no expert 3"),
        ({"n_experts": 0}, {"n_slots": 0}, "cannot use"),
        ({"n_experts": 2**31 - 1}, {}, "at most"),
        ({"n_tokens": 3}, {}, "add up"),
        ({"n_tokens": 2**62}, {}, "at most"),
        ({"n_layers": 0}, {}, "at least one"),
        ({"experts": None}, {}, "NULL"),
        ({}, {"n_slots": 5}, "cannot have 5"),
        ({}, {"policy": 4}, "no expert policy"),
        ({}, {"memory": float("nan")}, "memory"),
    ],
)
def test_the_c_call_checks_what_it_is_given(policy, of_routes, of_params, message):
    sizes, experts, is_prompt = np.ones(2, np.int32), np.array([0, 3], np.int16), np.zeros(2, bool)
    fields = {"n_layers": 1, "n_experts": 4, "n_used": 1, "n_tokens": 2, "n_steps": 2}
    fields |= {"step_sizes": sizes.ctypes.data, "experts": experts.ctypes.data}
    routes, params = types["llama_routes"](**fields | of_routes), c.replay_default_params()
    for name, value in ({"policy": policy, "n_slots": 1} | of_params).items():
        setattr(params, name, value)
    with refused(message):
        c.replay_routes(ctypes.byref(routes), is_prompt.ctypes.data, params, (ctypes.c_int32 * 6)())
