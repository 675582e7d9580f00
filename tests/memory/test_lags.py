"""After an image, a multi-section RoPE takes tokens to be behind their positions. Every edit must keep track of that.

The logits of the whole prompt are transformers', as tests/media checks, so all else is compared with them.
"""

import dataclasses
import json
import random
import struct
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import llama
from capi.binding import c
from capi.session import load_model, session, some_tokens
from capi.test_media import decode, projector_of, tokens_of
from llama._native.media import MediaHandle
from llama.convert import convert
from llama.speculation import Speculation
from media.case import all_cases, fixture_path, picture, write_model
from memory.kinds import assert_same_bits, error_of
from memory.test_saved_states import resealed
from speculation.heads import make_it_guess_well, with_head
from speculation.test_generating import sampler_for

NAMES = ["qwen25vl", "qwen3vl", "qwen35"]
FIXTURE = Path(__file__).with_name("fixtures") / "version-2.state"


@dataclasses.dataclass
class Prompt:
    """Four images, with text around each."""

    model: llama.Model

    def __post_init__(self):
        self.tokens, self.media = all_cases()["qwen35"].task.prompt(self.model)
        self.logits = self.read(self.context(), 0, len(self.tokens))

    def context(self, **options):
        return llama.Context(self.model, 1024, 1, n_seq_max=3, **options)

    def read(self, context, seq, end):
        context._handle.place(seq, self.media)
        piece = self.tokens[len(context.tokens(seq)) : end]
        return context._handle.advance({seq: piece}, {seq: len(piece)})[0]


@pytest.fixture(scope="module")
def prompt_of(tmp_path_factory):
    return cache(lambda name: Prompt(llama.Model(write_model(name, tmp_path_factory.mktemp("lags")))))


@pytest.mark.parametrize("name", NAMES)
def test_single_steps_continue_as_the_prompt_does(prompt_of, name):
    prompt = prompt_of(name)
    context, start = prompt.context(), len(prompt.tokens) - 10
    prompt.read(context, 0, start)
    assert_same_bits(np.array([context.decode([token]) for token in prompt.tokens[start:]]), prompt.logits[start:])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", NAMES)
def test_any_mix_of_pieces_rewinds_copies_and_saved_states(prompt_of, name, seed, tmp_path):
    prompt, chance = prompt_of(name), random.Random(seed)
    context = prompt.context(n_ubatch=chance.choice([4, 33]))
    for _ in range(30):
        seq, other = chance.sample(range(3), 2)
        match chance.randrange(5):
            case 0:
                context.truncate(chance.randint(0, len(context.tokens(seq))), seq)
            case 1:
                context.copy_sequence(seq, other)
            case 2:
                context.save_state(tmp_path / "state", seq)
                context.load_state(tmp_path / "state", other)
            case 3:
                context.save_state(tmp_path / "state")
                context.reset()
                context.load_state(tmp_path / "state")

        runs, starts = {}, {each: len(context.tokens(each)) for each in range(3)}
        for each, start in starts.items():
            context._handle.place(each, prompt.media)
            if piece := prompt.tokens[start : start + chance.choice([1, 1, 2, 9, 40])]:
                runs[each] = piece
        outputs = context._handle.advance(runs, {each: len(piece) for each, piece in runs.items()}) if runs else []
        for each, logits in zip(runs, outputs, strict=True):
            assert_same_bits(logits, prompt.logits[starts[each] :][: len(logits)])


def begun(model):
    """Text, an image of two vectors by two, and text."""
    context, image = llama.Context(model, 64, 1), MediaHandle.image(model._handle, picture(56, 56))
    context.decode([5])
    context._handle.place(0, {1: image})
    context._handle.advance({0: image.tokens}, {0: 1})
    context.decode([6])
    return context


def test_a_state_of_version_2_still_loads(prompt_of, tmp_path):
    """It was saved after `begun`. Converted weights may differ in a last bit, so the model's digest is today's."""
    model = prompt_of("qwen25vl").model
    (fresh := begun(model)).save_state(path := tmp_path / "state", 0)
    state = bytearray(FIXTURE.read_bytes())
    assert state[8:12] == path.read_bytes()[8:12] == struct.pack("<I", 2)
    assert struct.pack("<16i", 0, 0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 2, 6, 2, 7, 2) in state  # positions and lags
    state[24:28] = path.read_bytes()[24:28]
    path.write_bytes(resealed(state))
    (restored := llama.Context(model, 64, 1)).load_state(path, 0)
    assert error_of(restored.decode([7]), fresh.decode([7])) < 2e-3

    restored.truncate(2)
    restored.save_state(path, 0)
    assert path.read_bytes()[8:12] == struct.pack("<I", 1)


def write_variant(name, folder, config, shapes):
    dataclasses.replace(all_cases()[name], config=config).write_checkpoint(folder, shapes)
    return folder


def test_a_shift_closes_the_gap_that_an_image_leaves(tmp_path):
    """With one layer, a token's key owes nothing to those before it, so the result is that of a fresh run."""
    fixture = json.loads(fixture_path("qwen2vl").read_text())
    shapes = {name: shape for name, shape in fixture["shapes"].items() if ".layers.1." not in name}
    folder = write_variant("qwen2vl", tmp_path / "thin", fixture["config"] | {"num_hidden_layers": 1}, shapes)
    path = convert(folder, tmp_path / "thin.gguf", "f32", progress=False)
    model, pixels, text = load_model(path, mmproj=projector_of(path)), picture(140, 112), some_tokens(6)
    image = c.media_init_from_image(model, pixels.ctypes.data, 140, 112, 0)
    seen = tokens_of(image)
    with session(model) as shifted, session(model) as fresh:
        assert decode(shifted, [*text, *seen, *text, *seen, *text], (image, 6), (image, 12 + len(seen))) == 0
        assert c.memory_seq_rm(shifted.memory, 0, 6, 6 + len(seen))
        c.memory_seq_add(shifted.memory, 0, 6 + len(seen), -1, -len(seen))
        assert decode(fresh, [*text, *text, *seen, *text], (image, 12)) == 0
        shifted.extend([7]), fresh.extend([7])
        assert error_of(shifted.floats(), fresh.floats()) < 2e-3
    c.media_free(image)
    c.model_free(model)


@pytest.mark.parametrize("kind", ["lookup", "head"])
def test_speculation_after_images_changes_no_token(kind, tmp_path):
    fixture = json.loads(fixture_path("qwen35").read_text())
    folder = write_variant("qwen35", tmp_path / "head", fixture["config"], with_head(fixture["shapes"], 2, True))
    make_it_guess_well(tensors := load_file(folder / "model.safetensors"))
    save_file(tensors, folder / "model.safetensors")
    model = llama.Model(convert(folder, tmp_path / "head.gguf", "f32", progress=False))
    images = [{"type": "image", "image": picture(150, 100, seed)} for seed in range(2)]
    messages = [{"role": "user", "content": [*images, {"type": "text", "text": "one two, one two"}]}]

    def reply(speculation):
        with llama.Context(model, 512, 1, speculation=speculation) as context:
            return context.chat(messages, sampler_for(model, 0), max_tokens=60).tokens, context.speculation_counters

    tokens, counters = reply(Speculation(kind, max_depth=4, adaptive=False))
    assert tokens == reply(None)[0]
    assert counters.accepted > 0
