"""Media among other requests, and in sequences that are edited. A fresh context says what each reply must be."""

import gc
import os
import random
import shutil
import sys
from contextlib import suppress
from functools import cache

import pytest

import llama
from llama.speculation import Speculation
from media.case import picture, write_model
from media.test_messages import CAT, DOG, asking, greedy, handle, image, scores

# Tiles; windows, with vectors that see ahead in all layers or in some; a multi-section RoPE; a recurrent state.
NAMES = ["idefics3", "gemma3", "gemma4", "qwen3vl", "qwen35"]
OPTIONS = {"max_tokens": 12, "logprobs": 0}


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    return cache(lambda name: llama.Model(write_model(name, tmp_path_factory.mktemp(name)), image_max_tokens=70))


def fresh(model, messages):
    return llama.Context(model, 1024, 1).chat(messages, greedy(model), **OPTIONS)


def some_chats(chance, count):
    parts = [image(CAT), image(DOG), image(picture(90, 60, 3)), "What?", "Tell the difference. " * 3]
    return [asking(*chance.choices(parts, k=chance.randint(1, 3))) for _ in range(count)]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", NAMES)
def test_a_crowded_engine_gives_the_same_bits(model_of, name, seed):
    model, chance = model_of(name), random.Random(seed)
    chats = some_chats(chance, 10)
    expected = [fresh(model, chat) for chat in chats]
    options = {
        "n_ctx": max(reply.usage.prompt_tokens for reply in expected) + chance.choice([12, 60, 400]),
        "n_ubatch": chance.choice([5, 32]),
        "prefill_chunk": chance.choice([None, 3]),
        "speculation": chance.choice([None, Speculation(), Speculation(model)]),
    }
    with llama.Engine(model, n_threads=1, n_parallel=4, **options) as engine:
        for _ in range(2):
            replies = engine.chat(chats, greedy(model), progress=False, **OPTIONS)
            assert list(map(scores, replies)) == list(map(scores, expected))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", NAMES)
def test_edits_between_chats_change_no_bit(model_of, name, seed, tmp_path):
    model, chance = model_of(name), random.Random(seed)
    context = llama.Context(model, 1024, 1, n_ubatch=chance.choice([5, 32]), n_seq_max=2)
    for chat in some_chats(chance, 4):
        expected = scores(fresh(model, chat))
        for _ in range(2):
            assert scores(context.chat(chat, greedy(model), **OPTIONS)) == expected
            with suppress(ValueError):  # within one of Gemma's images
                context.truncate(chance.randint(0, len(context.tokens())))
            match chance.randrange(3):
                case 0:
                    context.copy_sequence(0, 1)
                    context.copy_sequence(1, 0)
                case 1:
                    context.save_state(tmp_path / "state", 0)
                    context.load_state(tmp_path / "state", 0)


def after_chat(model, *parts):
    """A context, and where its first vector is."""
    (context := llama.Context(model, 1024, 1)).chat(asking(*parts), max_tokens=1)
    return context, next(i for i, token in enumerate(context.tokens()) if token < 0)


@pytest.mark.parametrize("name", ["gemma3", "gemma4"])
def test_vectors_that_see_each_other_are_not_parted(model_of, name):
    context, first = after_chat(model_of(name), image(CAT), "Tell the difference. " * 20)
    tokens = context.tokens()
    for edit in context.truncate, lambda start: context.remove(start, len(tokens)):
        with pytest.raises(ValueError, match="keep all or none"):
            edit(first + 1)
    assert context.tokens() == tokens
    context.truncate(first)
    context.decode([5])


@pytest.mark.parametrize("name", ["idefics3", "qwen3vl", "qwen35"])
def test_removing_an_image_is_as_if_it_had_never_been_there(model_of, name):
    model = model_of(name)
    context, _ = after_chat(model, "a", image(CAT), image(DOG))
    shorter, _ = after_chat(model, "a", image(DOG))
    start = len(model.tokenize("<|im_start|>user\na\n", False, True))
    stop = start + len(handle(model, CAT).tokens) + 1
    with pytest.raises(ValueError, match="remove all of them or none"):
        context.remove(start, stop - 2)
    context.remove(start, stop)
    assert context.tokens() == shorter.tokens()
    assert context.decode([5]).tobytes() == shorter.decode([5]).tobytes()


def test_an_image_that_was_cut_off_is_not_in_the_way(model_of):
    context, first = after_chat(model_of("idefics3"), image(CAT))
    context.truncate(0)
    context.decode([5] * 60)
    context.remove(first + 1, first + 11)
    assert context.tokens() == [5] * 50


def test_a_removal_that_needs_media_which_a_saved_state_lacks_changes_nothing(model_of, tmp_path):
    context, first = after_chat(model_of("idefics3"), image(CAT), image(DOG))
    context.save_state(tmp_path / "state")
    context.load_state(tmp_path / "state")
    tokens = context.tokens()
    with pytest.raises(ValueError, match="which its saved state does not hold"):
        context.remove(first, first + 3)
    assert context.tokens() == tokens
    context.decode([5])


def test_a_projector_that_fails_spares_the_requests_beside_it(model_of, tmp_path):
    path = model_of("idefics3").path
    projector = shutil.copy(path.with_name(f"mmproj-{path.name}"), tmp_path)
    model = llama.Model(path, mmproj=projector)
    os.utime(projector, (1, 1))
    with llama.Engine(model, n_threads=1) as engine:
        text = engine.stream_chat(asking("Hello"), greedy(model), max_tokens=500)
        with pytest.raises(llama.FileAccessError, match="has changed on disk"):
            engine.chat(asking(image(CAT)), progress=False)
        assert sum(len(chunk.tokens) for chunk in text) == 500


def test_an_engines_idle_sequences_keep_no_media(model_of):
    kept = handle(model := model_of("idefics3"), pixels := picture(9, 9))
    n_references = sys.getrefcount(kept)
    with llama.Engine(model, n_threads=1) as engine:
        engine.chat([asking(image(pixels)), asking("Hello")], max_tokens=1, progress=False)
        engine.chat(asking("Something else"), max_tokens=2, progress=False)
        gc.collect()
        assert sys.getrefcount(kept) == n_references
