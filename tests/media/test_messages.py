"""From messages with images to a reply, on tiny models."""

import asyncio
import base64
import io
import operator
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import llama
from llama._native.media import MediaHandle
from llama.chat.turn import Chat
from llama.compat import Llama
from llama.generation import join_chunks, prompts
from llama.media import cache, images
from llama.media.parts import Attachment
from llama.model import handle_of, media_of
from media.case import picture, write_model
from media.test_audio_files import saved, tone
from support.scripted_models import SENTENCEPIECE, SPACE_A, write_scripted_model

CAT, DOG = picture(40, 30, 1), picture(30, 40, 2)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_model("idefics3", tmp_path_factory.mktemp("messages"))


@pytest.fixture
def model(path):
    return llama.Model(path)


@pytest.fixture
def decoded(monkeypatch):
    """The sources that have been decoded."""
    sources, read = [], images.read_image
    monkeypatch.setattr(images, "read_image", lambda source: sources.append(source) or read(source))
    return sources


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def image(source):
    return {"type": "image", "image": source}


def asking(*parts):
    return [{"role": "user", "content": list(parts)}]


def greedy(model):
    return llama.Sampler(model, temperature=0)


def scores(reply):
    return [each.logprob for each in reply.logprobs]


def answer(model, messages, **options):
    return scores(llama.Context(model, n_threads=1).chat(messages, greedy(model), max_tokens=3, logprobs=0, **options))


def prompt_of(model, messages, **options):
    context = llama.Context(model, n_threads=1)
    context.chat(messages, max_tokens=1, **options)
    return context.tokens()


def tokens_of(model, pixels):
    return list(MediaHandle.image(handle_of(model), pixels).tokens)


def handle(model, source):
    return media_of(model).handle(Attachment("image", source, "it"))


def test_every_form_gives_the_same_reply_and_another_image_does_not(model, tmp_path):
    (file := tmp_path / "cat.png").write_bytes(png(CAT))
    encoded = base64.b64encode(png(CAT)).decode()
    parts = [
        *map(image, [file, png(CAT), Image.fromarray(CAT)]),
        Image.fromarray(CAT),
        {"type": "image", "path": str(file)},
        {"type": "image", "url": f"data:image/png;base64,{encoded}"},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded}"}},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": encoded}},
    ]
    expected = answer(model, asking(image(CAT), "What?"))
    assert [answer(model, asking(part, "What?")) for part in parts] == [expected] * len(parts)
    assert answer(model, asking(image(DOG), "What?")) != expected


def test_each_images_tokens_replace_its_marker_and_a_typed_one_stays_text(model):
    def ids(text, special=True):
        return model.tokenize(text, False, special)

    assert prompt_of(model, asking("é<image>", image(CAT), image(DOG), "<|im_end|>")) == [
        *ids("<|im_start|>user\n"),
        *ids("é<image>\n", special=False),
        *tokens_of(model, CAT),
        *ids("\n"),
        *tokens_of(model, DOG),
        *ids("\n<|im_end|>", special=False),
        *ids("<|im_end|>\n<|im_start|>assistant\n"),
    ]


def test_gemmas_images_are_padded(tmp_path):
    model = llama.Model(write_model("gemma3", tmp_path))
    ids = prompt_of(model, asking("a", image(CAT), "b"), chat_template="{{ messages[0].content }}")
    assert ids == [*model.tokenize("a\n\n\n"), *tokens_of(model, CAT), *model.tokenize("\n\n\nb", False)]


@pytest.mark.parametrize("marker", ["<|im_start|>", "<|im_start|><|im_end|>", "<picture>"])
def test_the_text_beside_a_marker_is_cut_as_in_the_whole_prompt(marker, tmp_path, monkeypatch):
    """SentencePiece puts a space before a text. A marker that is no token has the text on either side cut alone."""
    for module in "llama.chat.turn", "llama.generation.prompts":
        monkeypatch.setattr(f"{module}.media_marker", lambda _, kind: (marker, "") if kind == "image" else None)
    model = llama.Model(write_scripted_model(tmp_path / "m.gguf", metadata=SENTENCEPIECE))
    monkeypatch.setattr(media_of(model), "handle", lambda *_: SimpleNamespace(tokens=[-7]))
    template = "{% for part in messages[0].content %}{{ part.text }}{% endfor %}"
    turn = Chat(handle_of(model)).turn(asking("a", image(CAT), f"a{marker}"), chat_template=template)
    assert prompts.tokenize_turn(media_of(model), turn).ids == [*model.tokenize("a"), -7, SPACE_A, *marker.encode()]


def test_later_turns_neither_decode_nor_encode(model, decoded):
    context, messages = llama.Context(model, n_threads=1), asking(image(png(CAT)), "What?")
    first = context.chat(messages, max_tokens=2)
    n_encoded = handle(model, png(CAT)).n_encoded
    later = context.chat([*messages, first.message, *asking("Why?")], max_tokens=1)
    assert later.usage.cached_tokens >= first.usage.prompt_tokens
    answer(model, asking("In another context", image(png(CAT))))
    assert len(decoded) == 1
    assert handle(model, png(CAT)).n_encoded == n_encoded > 0


def test_a_file_or_an_array_that_changes_is_read_again(model, tmp_path):
    (file := tmp_path / "a.png").write_bytes(png(CAT))
    before = answer(model, asking(image(file)))
    file.write_bytes(png(DOG))
    assert before != answer(model, asking(image(file))) == answer(model, asking(image(DOG)))
    kept = handle(model, pixels := CAT.copy())
    assert handle(model, pixels) is kept
    assert handle(model, pixels.reshape(DOG.shape)) is not kept
    pixels[0, 0] ^= 1
    assert handle(model, pixels) is not kept


@pytest.mark.parametrize("limit", ["MAX_ITEMS", "MAX_BYTES"])
def test_the_cache_drops_what_was_used_longest_ago(model, monkeypatch, limit):
    monkeypatch.setattr(cache, limit, 2 if limit == "MAX_ITEMS" else 2 * handle(model, CAT).n_bytes)
    cat, dog, _, _ = (handle(model, each) for each in (CAT, DOG, CAT, CAT[::-1]))
    assert handle(model, CAT) is cat
    assert handle(model, DOG) is not dog


@pytest.mark.parametrize(
    ("name", "source_bytes", "n_vectors"),
    [("gemma3", 3 * 34 * 34, 16), ("qwen25vl", 3 * 56 * 56, 4), ("qwen2-audio", 4 * 960_000, 500)],
)
def test_pixels_and_samples_count_until_they_are_encoded(name, source_bytes, n_vectors, tmp_path):
    model = llama.Model(write_model(name, tmp_path))
    kind, source = ("audio", (np.zeros(960_000), 48000)) if "audio" in name else ("image", picture(56, 56))
    kept, vector_bytes = media_of(model).handle(Attachment(kind, source, "it")), 4 * n_vectors * model.n_embd
    assert kept.n_bytes == max(source_bytes, vector_bytes)
    answer(model, asking({"type": kind, kind: source}))
    assert kept.n_bytes == vector_bytes


def test_recordings_are_kept_by_their_samples_and_their_rate(model, monkeypatch):
    def prepared(_, samples, rate):
        return SimpleNamespace(n_bytes=0, length=len(samples), rate=rate)

    monkeypatch.setattr(cache, "MediaHandle", SimpleNamespace(audio=prepared))
    sources = [saved(tone(), form="FLAC"), (tone(), 16000), (tone(), 8000)]
    first, again = ([media_of(model).handle(Attachment("audio", each, "it")) for each in sources] for _ in range(2))
    assert [(each.length, each.rate) for each in first] == [(8000, 16000), (8000, 16000), (8000, 8000)]
    assert all(map(operator.is_, first, again))


def test_threads_share_one_handle(model):
    lazy = Image.open(io.BytesIO(png(picture(600, 600))))
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: handle(model, lazy), range(16)))) == 1


def test_the_engines_agree_with_a_context(model):
    chats = [asking(image(CAT), "What?"), asking("Hello"), asking(image(DOG), image(CAT))]
    expected, options = [answer(model, each) for each in chats], {"max_tokens": 3, "logprobs": 0, "progress": False}
    with llama.Engine(model, n_threads=1) as engine:
        assert list(map(scores, engine.chat(chats, greedy(model), **options))) == expected

    async def ask():
        async with llama.AsyncEngine(model, n_threads=1) as engine:
            return await engine.chat(chats, greedy(model), **options)

    assert list(map(scores, asyncio.run(ask()))) == expected


def test_a_context_outlives_its_models_close(model):
    context = llama.Context(model, n_threads=1)
    model.close()
    assert context.chat(asking(image(CAT)), max_tokens=1).usage.prompt_tokens > 16


def test_image_max_tokens(path, model):
    small = llama.Model(path, image_max_tokens=16)
    n_small, n_full = (np.less(prompt_of(each, asking(image(CAT))), 0).sum() for each in (small, model))
    assert n_small == 16 < n_full
    with pytest.raises(ValueError, match="image_max_tokens must be from 1"):
        llama.Model(path, image_max_tokens=0)


def test_images_beyond_the_context_are_not_decoded(model, decoded):
    with pytest.raises(llama.ContextFullError, match="before part 1 of message 0, and the context holds 64"):
        llama.Context(model, 64).chat(asking(*[image(png(CAT[i:])) for i in range(9)]))
    assert len(decoded) == 1


def test_mistakes_name_the_part(model, path, tiny, tmp_path):
    (file := tmp_path / "cut.png").write_bytes(png(CAT)[:99])
    with pytest.raises(ValueError, match=r"part 1 of message 0 \('.*cut.png'\): the PNG file is corrupt"):
        answer(model, asking("What?", image(file)))
    with pytest.raises(llama.FileAccessError, match=r"absent\.png"):
        answer(model, asking(image("absent.png")))
    with pytest.raises(ValueError, match="projector is for image input"):
        answer(model, asking({"type": "audio", "audio": "absent.wav"}))
    for blind in tiny, llama.Model(path, mmproj=False):
        with pytest.raises(ValueError, match="part 0 of message 0 is an image, and this model has no projector"):
            answer(blind, asking(image("absent.png")))


def test_a_stream_has_its_image_again_after_a_state_is_loaded(model, tmp_path):
    context = llama.Context(model, n_threads=1)
    stream = context.stream_chat(asking(image(CAT)), greedy(model), max_tokens=3, logprobs=0)
    chunks = [next(stream)]
    context.save_state(tmp_path / "state")
    context.load_state(tmp_path / "state")
    assert scores(join_chunks([*chunks, *stream])) == answer(model, asking(image(CAT)))
    inside = next(i for i, token in enumerate(context.tokens()) if token < 0) + 1
    with pytest.raises(ValueError, match="remove all of them or none"):
        context.remove(0, inside)


def test_llama_cpp_pythons_interface(model, path, tmp_path):
    (file := tmp_path / "a cat.png").write_bytes(png(CAT))
    llm, expected = Llama(path, mmproj=path.with_name(f"mmproj-{path.name}")), answer(model, asking(image(CAT)))
    for url in file.as_uri(), f"data:image/png;base64,{base64.b64encode(png(CAT)).decode()}":
        messages = asking({"type": "image_url", "image_url": {"url": url}})
        reply = llm.create_chat_completion(messages, temperature=0, max_tokens=3, logprobs=True)
        assert [each["logprob"] for each in reply["choices"][0]["logprobs"]["content"]] == expected
    assert llm.sample(temp=0) >= 0
    with pytest.raises(ValueError, match="mmproj="):
        Llama(path, chat_handler=object())


@pytest.mark.parametrize(
    ("message", "error", "text"),
    [
        ({"content": "What?", "images": [png(CAT)]}, ValueError, 'has "images"'),
        ({"content": [png(CAT), "What?"]}, TypeError, "has a bytes as a part"),
        ({"content": [CAT]}, TypeError, "has a ndarray as a part"),
    ],
)
def test_other_forms_are_refused_with_the_right_one(model, message, error, text):
    with pytest.raises(error, match=f'{text}.*"type": "image"'):
        llama.Context(model).chat([{"role": "user", **message}])


@pytest.mark.parametrize("role", ["user", "tool"])
def test_one_part_needs_no_list(model, role):
    alone, listed = llama.Context(model), llama.Context(model)
    alone.chat([{"role": role, "content": image(CAT)}], max_tokens=1)
    listed.chat([{"role": role, "content": [image(CAT)]}], max_tokens=1)
    assert alone.tokens() == listed.tokens()
    assert min(alone.tokens()) < 0
