"""Where images and audio land in a prompt, for templates of each habit. No file is read here."""

import base64
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from llama.chat.dialect import Dialect
from llama.chat.media import Placeholder
from llama.chat.messages import checked_messages
from llama.chat.template import ChatTemplate
from llama.media.parts import inline_part
from support.chat_models import TEMPLATES, TOOLS, calling

MARKERS = {"image": "<image>", "audio": "[AUDIO]"}
ENCODED = base64.b64encode(b"file").decode()
URL = f"data:application/octet-stream;base64,{ENCODED}"


def each_message(content):
    return "{% for m in messages %}{{ m.role }}:" + content + ";{% endfor %}"


def each_part(others=""):
    return "{% for p in m.content %}{% if p.type == 'text' %}{{ p.text }}" + others + "{% endif %}{% endfor %}"


STRINGS = each_message("{{ m.content }}")
ONLY_PARTS = each_message(each_part("{% elif p.type == 'image' %}(<image>){% elif 'audio' in p %}([AUDIO])"))
TEXT_PARTS = each_message(each_part())
IMAGES_FIRST = each_message("{% for p in m.content if p.type == 'image' %}<image>{% endfor %}" + each_part())


def image(source):
    return {"type": "image", "image": source}


def audio(source):
    return {"type": "audio", "audio": source}


def user(*parts):
    return {"role": "user", "content": list(parts)}


def render(source, messages, tools=(), markers=MARKERS):
    """The prompt, with the source of each item in place of its marker."""
    dialect = Dialect(ChatTemplate(source, {}, ["<|im_end|>", *markers.values()]), markers)
    prompt, media = dialect.render(checked_messages(messages, lambda item: Placeholder(item, markers)), list(tools), {})
    text = prompt.text.encode()
    for attachment, start in reversed(media):
        marker = markers[attachment.kind].encode()
        assert text.startswith(marker, start)
        text = text[:start] + f"{{{attachment.source}}}".encode() + text[start + len(marker) :]
    return text.decode()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (STRINGS, "user:é\n{1}\n{2}\nb\n{3};"),
        (ONLY_PARTS, "user:é({1})({2})b({3});"),
        (TEXT_PARTS, "user:é{1}{2}b{3};"),
    ],
)
def test_a_template_lays_out_the_parts_that_it_knows(source, expected):
    assert render(source, [user("é", image(1), audio(2), "b", image(3))]) == expected


def test_a_template_may_move_images_before_the_text():
    assert render(IMAGES_FIRST, [user("a", image(1), "b", image(2))]) == "user:{1}{2}ab;"


def test_a_template_that_reads_only_parts_loses_no_string():
    messages = [{"role": role, "content": role[0]} for role in ("system", "user", "assistant", "user")]
    assert render(ONLY_PARTS, messages) == "system:s;user:u;assistant:a;user:u;"
    exchange = [messages[1], calling(("now", {})), {"role": "tool", "content": "Noon"}]
    text = render(ONLY_PARTS, exchange, TOOLS)
    assert text.startswith("system:You can call")
    assert '"name": "now", "arguments": {}' in text
    assert "<tool_response>\nNoon" in text


@pytest.mark.parametrize("role", ["system", "developer", "user", "assistant", "tool"])
@pytest.mark.parametrize("source", [STRINGS, ONLY_PARTS, TEXT_PARTS])
def test_any_role_may_have_media(source, role):
    assert "{1}" in render(source, [user("a"), {"role": role, "content": [image(1), "b"]}])


@pytest.mark.parametrize("name", TEMPLATES)
def test_media_follow_their_messages_through_each_format_of_tools(name):
    results = [{"role": "tool", "tool_call_id": f"call0000{i}", "content": [f"of {i}", image(i)]} for i in (1, 0)]
    text = render(TEMPLATES[name], [user(image(2), "Go"), calling(("first", {}), ("second", {})), *results], TOOLS)
    assert all(each in text for each in ("{2}\nGo", "of 0\n{0}", "of 1\n{1}"))


@given(
    st.sampled_from([STRINGS, ONLY_PARTS, TEXT_PARTS]),
    st.lists(st.sampled_from(["<image>", "[AUDIO]", "<", "image>", "é", "<|im_end|>", None]), min_size=1, max_size=8),
)
def test_a_typed_marker_stays_text(source, pieces):
    text = render(source, [user(*(piece or image(i) for i, piece in enumerate(pieces)))])
    expected = "".join(piece or f"{{{i}}}" for i, piece in enumerate(pieces))
    assert text.translate(dict.fromkeys(b"\n()")) == f"user:{expected};"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("{{ messages[-1].content }}", "writes <image> for 0: it may not show that role"),
        (each_message("{{ m.content if m.role != 'system' }}"), "writes <image> for 0"),
        (each_message("{{ m.content }}{{ m.content }}"), "writes <image> for 2"),
    ],
)
def test_a_template_that_drops_or_repeats_a_part(source, words):
    with pytest.raises(ValueError, match=words):
        render(source, [{"role": "system", "content": [image(1)]}, user("Is <image> there?")])


@pytest.mark.parametrize(
    ("part", "kind"),
    [
        (image(URL), "image"),
        ({"type": "image", "url": URL}, "image"),
        ({"type": "image_url", "image_url": {"url": URL, "detail": "low"}}, "image"),
        ({"type": "image_url", "image_url": URL}, "image"),
        ({"type": "input_image", "image_url": URL}, "image"),
        ({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ENCODED}}, "image"),
        ({"type": "image", "source": {"type": "url", "url": URL}}, "image"),
        ({"type": "audio", "path": URL}, "audio"),
        ({"type": "audio_url", "audio_url": {"url": URL}}, "audio"),
        ({"type": "input_audio", "input_audio": {"data": ENCODED, "format": "wav"}}, "audio"),
        ({"type": "input_audio", "input_audio": {"data": URL}}, "audio"),
    ],
)
def test_a_strangers_part_becomes_bytes(part, kind):
    assert vars(inline_part(part, "here")) == {"kind": kind, "source": b"file", "where": "here"}


@pytest.mark.parametrize("name", [__file__, Path(__file__).as_uri(), "https://example.invalid/a.png"])
def test_a_strangers_string_names_no_file(name):
    wire = [
        {"type": "image_url", "image_url": {"url": name}},
        {"type": "image", "source": {"type": "url", "url": name}},
    ]
    for part in *wire, image(name), audio(name), {"type": "image", "path": name}:
        with pytest.raises(ValueError, match="give the file's own content"):
            inline_part(part, "here")
    for message in *map(user, wire), {"role": "tool", "content": [image(name)]}:
        with pytest.raises(ValueError, match=r"part 0 of message 0: .*give the file's own content"):
            render(STRINGS, [message])


def test_a_tool_may_return_an_image_or_data_that_looks_like_one():
    def shown(result):
        return render(STRINGS, [{"role": "tool", "content": result}])

    assert shown([image(Path("a.png"))]) == "tool:{a.png};"
    assert shown(Image.new("L", (1, 1))).startswith("tool:{<PIL.Image")
    assert shown(image("nginx")) == 'tool:{"type": "image", "image": "nginx"};'
    assert shown([{"type": "image", "url": "a"}]) == 'tool:[{"type": "image", "url": "a"}];'


@pytest.mark.parametrize(
    ("part", "words"),
    [
        ({"type": "image"}, "must have one source"),
        ({"type": "image", "image": "a", "url": "b"}, "must have one source"),
        ({"type": "image_url", "image_url": {}}, "must be like"),
        ({"type": "input_audio", "input_audio": "a"}, "must be like"),
        ({"type": "input_audio", "input_audio": {"data": "é"}}, "not valid base64"),
        ({"type": "image", "source": {"type": "file", "file_id": "a"}}, "source must be like"),
    ],
)
def test_malformed_parts(part, words):
    with pytest.raises(ValueError, match=f"part 1 of message 0: .*{words}"):
        render(STRINGS, [user("a", part)])
