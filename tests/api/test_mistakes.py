"""A newcomer's mistakes, and the advice that each gets."""

import re

import numpy as np
import pytest

import llama

MESSAGES = [{"role": "user", "content": "Hi"}]


@pytest.fixture
def context(tiny):
    with llama.Context(tiny) as context:
        yield context


@pytest.mark.parametrize("prompt", [MESSAGES, tuple(MESSAGES), MESSAGES[0]])
def test_messages_as_a_prompt(context, prompt):
    for call in [context.generate, context.stream]:
        with pytest.raises(TypeError, match=r"use chat\(\)"):
            call(prompt)


def test_a_prompt_as_messages(context):
    with pytest.raises(TypeError, match=r'"role": "user".*generate\(\)'):
        context.chat("Hi")


@pytest.mark.parametrize(
    ("ids", "advice"),
    [
        *[(token, "pass [7]") for token in (7, np.int64(7), np.array(7))],
        (np.ones((1, 3), int), "the shape (1, 3)"),
        (np.ones((3, 1), int), "the shape (3, 1)"),
        ([[1, 2]], "flat list"),
        (["one", "two"], "holds a str"),
        (None, "token ids, not NoneType"),
    ],
)
def test_ids_of_the_wrong_shape(tiny, context, ids, advice):
    for call in [context.decode, context.generate, tiny.detokenize, lambda ids: context.decode_batch({0: ids})]:
        with pytest.raises(TypeError, match=re.escape(advice)):
            call(ids)
    assert context.tokens() == []


def test_text_as_ids(context):
    with pytest.raises(TypeError, match=r"tokenize\(\)"):
        context.decode("Hi")


def test_all_logits_as_logits(tiny, context):
    with pytest.raises(ValueError, match=re.escape("(2, 261)")):
        llama.Sampler(tiny).sample(context.decode([1, 2], all_logits=True))


def test_a_sequence_that_was_not_asked_for(context):
    for call in [lambda: context.decode_batch({1: [1]}), lambda: context.copy_sequence(0, 1)]:
        with pytest.raises(ValueError, match="n_seq_max=1"):
            call()


@pytest.mark.parametrize(
    ("name", "value", "fault"),
    [
        ("repeat_penalty", 0, "must be above 0, not 0"),
        ("repeat_penalty", 1e-50, "is too close to 0: 1e-50"),
        ("temperature", -1, "must be at least 0, not -1"),
        ("temperature", 1e300, "is too large: 1e+300"),
        ("presence_penalty", float("nan"), "must be a finite number, not nan"),
        ("top_k", -1, "must be from 0 up, not -1"),
        ("top_p", 2, "must be from 0 to 1, not 2"),
    ],
)
def test_a_range_is_told_in_plain_words(tiny, name, value, fault):
    with pytest.raises(ValueError, match=re.escape(f"{name} {fault}")):
        llama.Sampler(tiny, **{name: value})
