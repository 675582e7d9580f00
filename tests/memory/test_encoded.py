"""A decoder's memory of what the encoder has read."""

import pytest

import llama
from memory.kinds import assert_same_bits

FIRST, SECOND = [5, 9, 30, 7, 1], [11, 4, 1]


def test_generating_is_encoding_and_then_a_loop(model_of):
    model = model_of("t5-flan")
    context, sampler = llama.Context(model), llama.Sampler(model, temperature=0)
    tokens = [context.encode(FIRST)]
    while len(tokens) <= 6 and not model.is_eog(token := int(context.decode(tokens[-1:]).argmax())):
        tokens.append(token)
    assert len(tokens) > 1

    context.generate(SECOND, sampler, max_tokens=3)
    for n_cached in 0, len(FIRST):
        done = context.generate(FIRST, sampler, max_tokens=6)
        assert done.tokens == tokens[1:]
        assert (done.usage.prompt_tokens, done.usage.cached_tokens) == (len(FIRST), n_cached)


def test_copies_and_saved_states_bring_the_encoded_input(model_of, tmp_path):
    context, restored = (llama.Context(model_of("t5-flan"), n_seq_max=3) for _ in range(2))
    start = context.encode(FIRST)
    context.encode(SECOND, seq=1)
    context.copy_sequence(1, 2)
    context.save_state(tmp_path / "state")
    restored.load_state(tmp_path / "state")
    first, second = (context.decode([start], seq=seq) for seq in (0, 1))
    assert (first != second).any()
    for seq, expected in enumerate([first, second, second]):
        assert_same_bits(restored.decode([start], seq=seq), expected)
    assert restored.generate(FIRST, max_tokens=1).usage.cached_tokens == len(FIRST)


def test_what_a_model_lacks_is_named(model_of):
    with pytest.raises(ValueError, match="encode one first"):
        llama.Context(model_of("t5-flan")).decode([0])
    with pytest.raises(ValueError, match="both an encoder and a decoder"):
        llama.Context(model_of("full")).encode(FIRST)
    with pytest.raises(ValueError, match="encoder alone"):
        llama.Context(model_of("bert")).generate(FIRST)
