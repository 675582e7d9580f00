"""Chains, users' stages, and who owns what."""

import ctypes

import numpy as np
import pytest

from capi.binding import c, refused, succeeds
from sampling.harness import Vtable, apply, candidates_in, chain, new_chain, owning, prime, sample, stage

LOGITS = [1.0, 4.0, 3.0, 2.0]


def do_nothing(*_):
    pass


def names(sampler):
    return [c.sampler_name(c.sampler_chain_get(sampler, i)).decode() for i in range(c.sampler_chain_n(sampler))]


def test_stages_are_listed_and_handed_back():
    top_k = stage("top_k", 1)
    with chain(top_k, ("top_p", 1, 1), ("min_p", 0, 1), ("temp", 1), ("dist", 0), ("greedy",)) as sampler:
        assert names(sampler) == ["top-k", "top-p", "min-p", "temp", "dist", "greedy"]
        assert c.sampler_chain_get(sampler, -1) == sampler
        assert c.sampler_chain_remove(sampler, 0) == top_k
        assert names(sampler)[0] == "top-p"
    with succeeds(), owning(top_k):
        assert apply(top_k, LOGITS)[0]["id"].tolist() == [1]


def test_sampling_accepts_and_reset_forgets():
    with chain(new_chain(("penalties", 3, 1, 0, 10)), ("greedy",)) as sampler:
        assert [sample(sampler, LOGITS) for _ in range(6)] == [1, 2, 3, 0, 1, 2]
        c.sampler_reset(sampler)
        assert sample(sampler, LOGITS) == 1


def test_a_clone_continues_alike_and_apart():
    logits = np.linspace(0, 1, 20)
    with chain(new_chain(("penalties", 4, 1.5, 1, 1)), ("dist", 3)) as sampler:
        for _ in range(6):
            sample(sampler, logits)
        clone = c.sampler_clone(sampler)
        expected = [sample(sampler, logits) for _ in range(20)]
    with owning(clone):
        assert [sample(clone, logits) for _ in range(20)] == expected
        with refused("belongs to a chain"):
            c.sampler_free(c.sampler_chain_get(clone, 0))


@pytest.mark.parametrize("timed", [False, True])
def test_perf_counters(timed):
    with chain(("dist", 1), timed=timed) as sampler:
        prime(sampler, [1, 2])
        for _ in range(3):
            sample(sampler, np.zeros(20_000))
        assert c.perf_sampler(sampler).n_sample == 3
        assert (c.perf_sampler(sampler).t_sample_ms > 0) == timed
        c.perf_sampler_reset(sampler)
        assert (c.perf_sampler(sampler).n_sample, c.perf_sampler(sampler).t_sample_ms) == (0, 0)


def test_a_user_stage_is_called_through_its_whole_life():
    events = []
    name = ctypes.create_string_buffer(b"ban-1")

    def ban(_, array):
        candidates = candidates_in(array.contents)
        candidates["logit"][candidates["id"] == 1] = np.nan

    vtable = Vtable(
        name=lambda _: ctypes.addressof(name),
        apply=ban,
        accept=lambda _, token: events.append(token),
        reset=lambda _: events.append("reset"),
        clone=lambda _: vtable.stage(context=2),
        free=lambda _: events.append("free"),
    )
    with chain(("top_k", 3), vtable.stage(context=1), ("greedy",)) as sampler:
        assert names(sampler)[1] == "ban-1"
        prime(sampler, [3])
        assert sample(sampler, LOGITS) == 2
        c.sampler_reset(sampler)
        with owning(c.sampler_clone(sampler)) as clone:
            assert sample(clone, LOGITS) == 2
    assert events == [2, "reset", 2, "free", "free"]


def test_a_user_stage_may_run_other_samplers_and_choose():
    with chain(("top_k", 2), ("greedy",)) as inner:
        vtable = Vtable(apply=lambda _, array: c.sampler_apply(inner, array))
        with owning(vtable.stage()) as sampler, owning(c.sampler_clone(sampler)) as clone:
            assert sample(clone, LOGITS) == 1
            assert c.sampler_name(clone) == b"(unnamed)"


@pytest.mark.parametrize(
    ("functions", "message"),
    [({}, "no clone function"), ({"clone": lambda _: None}, "did not clone"), ({"clone": int}, "did not clone")],
)
def test_a_user_stage_that_cannot_be_cloned(functions, message):
    vtable = Vtable(apply=do_nothing, **functions)
    with chain(("temp", 2), vtable.stage(context=1)) as sampler, refused(message):
        assert c.sampler_clone(sampler) is None


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [("size", 0, "dropped them all"), ("size", 5, "longer"), ("data", None, "NULL"), ("selected", 4, "chose no token")],
)
def test_a_user_stage_that_spoils_the_array(field, value, message):
    vtable = Vtable(apply=lambda _, array: setattr(array.contents, field, value))
    with chain(("greedy",), vtable.stage(), ("top_p", 0.5, 1)) as sampler, refused(message):
        assert sample(sampler, LOGITS) == -1


def test_a_user_stage_that_invents_a_token():
    vtable = Vtable(apply=lambda _, array: candidates_in(array.contents)["id"].fill(99))
    with chain(vtable.stage(), ("greedy",)) as sampler, refused("token 99 from a vocabulary of 4"):
        assert sample(sampler, LOGITS) == -1


@pytest.mark.parametrize(
    "meddle",
    [
        c.sampler_free,
        lambda sampler: c.sampler_chain_remove(sampler, 0),
        lambda sampler: sample(sampler, LOGITS),
        lambda sampler: apply(sampler, LOGITS),
    ],
)
def test_a_running_stage_cannot_pull_its_chain_apart(meddle):
    vtable = Vtable(apply=lambda *_: meddle(sampler))
    with chain(vtable.stage(), ("greedy",)) as sampler, refused("in use"):
        assert sample(sampler, LOGITS) == 1


def test_a_vtable_needs_apply():
    with refused("apply is NULL"):
        assert Vtable().stage() is None
    with refused("iface is NULL"):
        assert c.sampler_init(None, None) is None


@pytest.mark.parametrize("stages", [[], [("top_k", 2)]])
def test_a_chain_that_chooses_nothing(stages):
    with chain(*stages) as sampler, refused("end its chain with greedy or dist"):
        assert sample(sampler, LOGITS) == -1


def test_a_choice_that_a_later_stage_drops_is_no_choice():
    with chain(("greedy",), ("penalties", 1, 1, 0, 9), ("top_k", 1)) as sampler:
        prime(sampler, [1])
        with refused("chose no token"):
            assert sample(sampler, LOGITS) == -1


def test_a_stage_has_one_owner():
    greedy = stage("greedy")
    with chain(greedy) as first, chain() as second:
        for owner in first, second:
            with refused("belongs to a chain"):
                c.sampler_chain_add(owner, greedy)
        with refused("belongs to a chain"):
            c.sampler_free(greedy)
        assert (names(first), names(second)) == (["greedy"], [])


def test_a_chain_cannot_hold_itself():
    inner = new_chain()
    with chain(inner) as outer:
        for holder in outer, inner:
            with refused("cannot hold itself"):
                c.sampler_chain_add(holder, outer)


def test_nesting_is_limited_from_both_ends():
    innermost = deep = new_chain(("greedy",))
    for _ in range(31):
        deep = new_chain(deep)
    with owning(deep), chain() as extra:
        assert sample(deep, LOGITS) == 1
        for holder, held in (extra, deep), (innermost, extra):
            with refused("at most 32"):
                c.sampler_chain_add(holder, held)


def test_chain_calls_check_their_arguments():
    with chain(("greedy",)) as sampler:
        for call, index in (c.sampler_chain_get, 1), (c.sampler_chain_get, -2), (c.sampler_chain_remove, -1):
            with refused(f"no stage {index} in a chain of 1"):
                assert call(sampler, index) is None
        with refused("not a chain"):
            assert c.sampler_chain_n(c.sampler_chain_get(sampler, 0)) == -1


def test_bad_tokens_and_logits_change_nothing():
    with chain(("penalties", -1, 1, 0, 9), ("greedy",)) as sampler:
        for call, message in [
            (lambda: prime(sampler, [1, -1]), "negative"),
            (lambda: c.sampler_accept(sampler, -1), "negative"),
            (lambda: c.sampler_prime(sampler, None, 1), "NULL"),
            (lambda: c.sampler_prime(sampler, None, -1), "negative"),
            (lambda: c.sampler_apply(sampler, None), "NULL"),
            (lambda: c.sampler_sample_logits(sampler, None, 4), "NULL"),
            (lambda: sample(sampler, []), "above 0"),
        ]:
            with refused(message):
                call()
        assert sample(sampler, LOGITS) == 1


def test_an_empty_array_stays_empty():
    with chain(("top_p", 0.5, 1), ("greedy",)) as sampler, succeeds():
        _, array = apply(sampler, [])
    assert (array.size, array.selected) == (0, -1)
