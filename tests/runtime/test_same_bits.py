"""A token's logits are the same bits however the work is arranged."""

import numpy as np
import pytest

import llama
from support.tiny_models import RARER_TYPES, WEIGHT_TYPES, write_tiny_model

# Past two of attention's 256-slot segments, so that partial results are merged.
LENGTH = 530


@pytest.fixture(
    scope="module",
    params=[(a, t) for a in ["llama", "granitemoe"] for t in [*WEIGHT_TYPES, *RARER_TYPES, "mixed"]],
    ids="-".join,
)
def path(request, tmp_path_factory):
    arch, weight_type = request.param
    return write_tiny_model(
        tmp_path_factory.mktemp("bits") / "model.gguf", arch, weight_type, n_expert=4, n_expert_used=2
    )


def random_pieces(rng, ids):
    """Cuts ids into batches, from single tokens to many tiles."""
    pieces = []
    while len(ids):
        size = rng.choice([1, 1, rng.integers(2, 14), rng.integers(14, 150)])
        pieces.append(ids[:size])
        ids = ids[size:]
    return pieces


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32))


def test_threads_splits_neighbours_and_repacking_change_nothing(path, tier):
    rng = np.random.default_rng(list(f"{path.parent.name}{tier}".encode()))
    model = llama.Model(path)
    ids = rng.integers(0, model.n_vocab, LENGTH)
    expected = llama.Context(model, n_threads=1, n_ubatch=LENGTH).decode(ids, all_logits=True)
    assert np.isfinite(expected).all()
    assert expected.std(axis=0).min() > 0.05

    for n_threads, repack in [(2, True), (3, False)]:
        context = llama.Context(llama.Model(path, repack=repack), 4096, n_threads, n_ubatch=100, n_seq_max=4)
        logits = []
        for piece in random_pieces(rng, ids):
            batch = {2: piece} | {
                seq: rng.integers(0, model.n_vocab, rng.integers(1, 6)) for seq in rng.choice([0, 3], rng.integers(3))
            }
            logits.append(context.decode_batch(dict(sorted(batch.items())), all_logits=True)[2])
        assert_same_bits(np.concatenate(logits), expected)


@pytest.mark.parametrize("n_threads", [1, 2, 3])
def test_single_steps_match_a_batch_at_every_position(tmp_path, tier, n_threads):
    model = llama.Model(write_tiny_model(tmp_path / "model.gguf", "granitemoe", "mixed", n_head=6, head_size=128))
    ids = np.random.default_rng(0).integers(0, model.n_vocab, LENGTH)
    context = llama.Context(model, n_threads=n_threads)
    steps = np.stack([context.decode([token]) for token in ids])
    context.reset()
    assert_same_bits(context.decode(ids, all_logits=True), steps)
    context.reset()
    assert_same_bits(context.decode(ids), steps[-1])


@pytest.mark.parametrize("seed", range(4))
def test_copied_and_truncated_sequences_match_fresh_ones(tiny, seed):
    rng = np.random.default_rng(seed)
    context, fresh = llama.Context(tiny, n_ctx=3000, n_seq_max=3), llama.Context(tiny)
    for _ in range(40):
        seq, other = rng.choice(3, 2, replace=False)
        if rng.random() < 0.4:
            context.copy_sequence(other, seq)
        if rng.random() < 0.4:
            context.truncate(rng.integers(len(context.tokens(seq)) + 1), seq)
        logits = context.decode(rng.integers(0, 256, rng.integers(1, 50)), seq=seq)
        fresh.reset()
        assert_same_bits(logits, fresh.decode(context.tokens(seq)))
