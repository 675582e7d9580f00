import pytest

import llama
from llama.speculation import Speculation, SpeculationCounters, make_speculator

LOOP = [1, 2, 3] * 12


@pytest.fixture
def context(tiny):
    return llama.Context(tiny)._handle


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"source": "ngram"}, ValueError, '"lookup", "head" or a llama.Model, not \'ngram\''),
        ({"source": True}, TypeError, "not bool"),
        ({"max_depth": 0}, ValueError, "max_depth must be from 1 to 63"),
        ({"max_depth": 64}, ValueError, "max_depth must be from 1 to 63"),
        ({"adaptive": "no"}, TypeError, "adaptive must be True or False"),
    ],
)
def test_a_mistake_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        Speculation(**arguments)


def test_none_is_no_speculation(context):
    assert make_speculator(None, context) is None


def test_a_model_without_a_head_says_so(context):
    with pytest.raises(ValueError, match="no multi-token head"):
        make_speculator("head", context)


def test_depth_is_within_both_limits(context):
    speculator = make_speculator(Speculation(max_depth=4, adaptive=False), context)
    assert [speculator.propose(0, LOOP, limit) for limit in (0, 2, 9)] == [[], [1, 2], [1, 2, 3, 1]]


def test_guesses_stop_before_the_end_of_generation(tiny, context):
    end = tiny.metadata["tokenizer.ggml.eos_token_id"]
    assert make_speculator(Speculation(adaptive=False), context).propose(0, [1, 2, end, 3, 1], 9) == [2]


def test_counters_add_up(context):
    speculator = make_speculator("lookup", context)
    assert speculator.counters == SpeculationCounters("lookup")
    assert speculator.counters.acceptance == 0
    assert speculator.propose(0, LOOP, 4) == [1, 2, 3, 1]
    speculator.verified(0, 4, 3, 0.01, 5)
    speculator.verified(0, 0, 0, 0.01, 1)
    counters = speculator.counters
    assert (counters.steps, counters.proposed, counters.accepted, counters.acceptance) == (2, 4, 3, 0.75)
    assert counters.seconds > 0
