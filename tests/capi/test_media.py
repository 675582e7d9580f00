import ctypes
import os
import subprocess

import numpy as np
import pytest

import llama
from capi.binding import ROOT, c, fails, refused, types
from capi.session import load_model, session
from media.case import picture, write_model


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return {name: write_model(name, tmp_path_factory.mktemp("media")) for name in ("idefics3", "gemma3")}


def projector_of(path):
    return os.fsencode(path.with_name(f"mmproj-{path.name}"))


@pytest.fixture(scope="module")
def models(paths):
    loaded = {name: load_model(path, mmproj=projector_of(path)) for name, path in paths.items()}
    assert all(loaded.values()), c.last_error()
    yield loaded
    for model in loaded.values():
        c.model_free(model)


@pytest.fixture
def image():
    made = []

    def make(model, seed=0, max_tokens=0):
        pixels = picture(70, 40, seed)
        made.append(c.media_init_from_image(model, pixels.ctypes.data, 70, 40, max_tokens))
        assert made[-1], c.last_error()
        return made[-1]

    yield make
    for media in made:
        c.media_free(media)


def tokens_of(media):
    return (ctypes.c_int32 * c.media_n_tokens(media)).from_address(c.media_tokens(media))[:]


def decode(s, tokens, *places):
    ids, place = np.array(tokens, np.int32), types["llama_media_place"]
    listed = (place * len(places))(*(place(media, 0, position) for media, position in places))
    return c.decode_media(s.context, c.batch_get_one(ids.ctypes.data, len(ids)), listed, len(places))


def test_a_model_says_what_it_takes(models, model):
    assert c.model_media_marker(models["gemma3"], c.MODALITY_IMAGE) == b"<start_of_image>"
    assert c.model_media_padding(models["gemma3"], c.MODALITY_IMAGE) == b"\n\n"
    assert c.model_media_marker(models["gemma3"], c.MODALITY_AUDIO) is None
    assert c.model_media_marker(model, c.MODALITY_IMAGE) is None
    with refused("modality cannot be 7"):
        c.model_media_marker(model, 7)
    with refused("takes no images.*mmproj"):
        assert not c.media_init_from_image(model, b"rgb", 1, 1, 0)
    with refused("takes no audio"):
        assert not c.media_init_from_audio(models["gemma3"], b"four", 1, 16000)


def test_ids_follow_from_the_content(models, image):
    first, again, other = (np.array(tokens_of(image(models["idefics3"], seed))) for seed in (0, 0, 1))
    assert first.tolist() == again.tolist()
    assert ((first != other) == (first < -1)).all()


@pytest.mark.parametrize(("most", "n_vectors"), [(0, 112), (112, 112), (111, 80), (79, 16), (1, 16)])
def test_max_tokens_takes_fewer_tiles(models, image, most, n_vectors):
    assert c.media_n_vectors(image(models["idefics3"], max_tokens=most)) == n_vectors


def test_parts_are_encoded_as_they_are_read(models, image):
    media = image(models["idefics3"])
    tokens = [5, *tokens_of(media), 6]
    with session(models["idefics3"]) as whole, session(models["idefics3"]) as pieces:
        assert c.media_n_encoded(media) == 0
        assert decode(pieces, tokens[:9], (media, 1)) == 0
        assert c.media_n_encoded(media) == 16
        assert decode(pieces, tokens[9:], (media, 1)) == decode(whole, tokens, (media, 1)) == 0
        assert pieces.logits() == whole.logits()


def test_its_vectors_do_the_same_as_embeddings(models, image):
    model = models["idefics3"]
    media = image(model, max_tokens=1)
    *before, after = tokens = tokens_of(media)
    vectors = np.empty((16, c.model_n_embd_inp(model)), np.float32)
    with session(model) as placed, session(model) as by_hand:
        assert c.media_encode(by_hand.context, media, vectors.ctypes.data) == c.STATUS_OK
        by_hand.extend(before[:-16])
        assert c.decode(by_hand.context, types["llama_batch"](n_tokens=16, embd=vectors.ctypes.data)) == 0
        assert decode(placed, tokens, (media, 0)) == 0
        assert by_hand.extend([after]) == placed.logits()


def test_misplaced_media_change_nothing(models, image):
    media, other = image(models["gemma3"]), image(models["gemma3"], 1)
    tokens = tokens_of(media)
    with session(models["gemma3"]) as s:
        for batch, places, message in [
            (tokens, [], "out of range"),
            (tokens, [(media, 1)], "not been placed at position 1"),
            (tokens, [(other, 0)], "not been placed"),
            (tokens, [(media, -(2**31))], "not been placed"),
            (tokens, [(image(models["idefics3"]), 0)], "another model"),
            (tokens, [(None, 0)], "NULL"),
            (tokens[:5], [(media, 0)], "rest of its image"),
            ([-1], [(media, 0)], "out of range"),
        ]:
            with refused(message):
                assert decode(s, batch, *places) == -1
        assert s.length() == c.media_n_encoded(media) == 0
    assert [c.media_next_cut(media, n) for n in (-3, 0, 1, 2, 17, 18, 99)] == [-3, 0, 1, 17, 17, 18, 99]


@pytest.mark.parametrize(("width", "height"), [(0, 5), (5, -1), (65537, 1), (20000, 20000)])
def test_impossible_sizes_are_refused_before_a_pixel_is_read(models, width, height):
    with refused(f"cannot be {width} by {height}"):
        assert not c.media_init_from_image(models["gemma3"], b"rgb", width, height, 0)


def test_encoding_can_be_aborted_and_taken_up_again(models, image):
    model = models["idefics3"]
    media, twin = image(model), image(model)
    stop = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)(lambda _: c.media_n_encoded(media) >= 32)
    tokens = tokens_of(media)
    with session(model) as s, session(model) as fresh:
        c.set_abort_callback(s.context, stop, None)
        assert decode(s, tokens, (media, 0)) == 2
        c.set_abort_callback(s.context, None, None)
        assert 0 < s.length() < len(tokens)
        assert decode(s, tokens[s.length() :], (media, 0)) == decode(fresh, tokens, (twin, 0)) == 0
        assert s.logits() == fresh.logits()


def test_media_outlive_their_model(paths, image):
    model = load_model(paths["gemma3"], mmproj=projector_of(paths["gemma3"]))
    media = image(model)
    with session(model) as s:
        c.model_free(model)
        assert decode(s, tokens_of(media), (media, 0)) == 0
    assert c.media_n_encoded(media) == 16


def test_the_example_gives_what_python_does(paths, build, tmp_path):
    path, photo = paths["gemma3"], tmp_path / "photo.ppm"
    photo.write_bytes(b"P6 70 40 255\n" + picture(70, 40).tobytes())
    program = build(ROOT / "docs/examples/describe.c", "c99")
    printed = subprocess.check_output([program, path, projector_of(path), photo, "\nWhat?"])  # as Python joins parts
    with llama.Model(path) as model, llama.Context(model) as context:
        messages = [{"role": "user", "content": [{"type": "image", "image": photo}, "What?"]}]
        reply = context.chat(messages, llama.Sampler(model, temperature=0), max_tokens=64)
    assert len(reply.tokens) > 8
    assert printed.decode(errors="replace") == reply.text + "\n"


def test_the_two_files_cannot_change_places(paths):
    path = paths["gemma3"]
    with fails(c.STATUS_BAD_FORMAT, "is a projector, not a model"):
        assert not load_model(projector_of(path))
    with fails(c.STATUS_BAD_FORMAT, "cannot load the projector.*not a projector"):
        assert not load_model(path, mmproj=os.fsencode(path))
