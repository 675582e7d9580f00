import base64
import io
import json
import sys
import wave
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import llama
from llama.mcp.config import LocalServer, McpSettings
from media.case import write_model
from support import mcp_painter
from support.chat_models import TEMPLATES
from support.pictures import data_url, picture
from support.playbook import call
from support.servers import running

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow

SAVED = Path(__file__).with_name("conversations-v2.json").read_bytes()
RED, BLUE = (("red.png", "image/png", picture("red")), ("blue.jpg", "image/jpeg", picture("blue", form="JPEG")))


@pytest.fixture(scope="module")
def seeing(vision_model):
    painter = LocalServer("painter", sys.executable, ["-P", mcp_painter.__file__])
    chat = {"chat_template": TEMPLATES["hermes"]}
    with running(vision_model, max_tokens=500, chat=chat, mcp=McpSettings((painter,))) as server:
        yield server


@pytest.fixture
def hearing(tmp_path):
    with running(llama.Model(write_model("qwen2-audio", tmp_path)), max_tokens=500) as server:
        yield server


@pytest.fixture
def tab(visit, seeing):
    return visit(seeing)


def part(file):
    return {"type": "image_url", "image_url": {"url": data_url(file[2], file[1])}}


def text(words):
    return {"type": "text", "text": words}


def names(images):
    return images.evaluate_all("images => images.filter((image) => image.naturalWidth).map((image) => image.alt)")


def test_images_are_picked_dropped_pasted_removed_and_sent(tab):
    tab.pick(RED, ("spare.png", *RED[1:]))
    tab.drop(BLUE)
    tab.paste({"image/png": picture("green")})
    expect(tab.thumbnails).to_have_count(4)
    tab.button("Remove spare.png").press("Enter")
    expect(tab.draft).to_be_focused()
    tab.exchange("Which?", "The red one.")
    expect(tab.replies).to_have_text(["The red one."])
    expect(tab.thumbnails).to_have_count(0)
    assert names(tab.pictures) == ["red.png", "blue.jpg", "image.png"]
    red, blue, _, question = tab.last_sent[0]
    assert (red, blue, question) == (part(RED), part(BLUE), text("Which?"))

    tab.button("blue.jpg").press("Enter")
    expect(tab.page.get_by_role("dialog").get_by_alt_text("blue.jpg")).to_be_visible()
    tab.page.keyboard.press("Escape")
    expect(tab.button("blue.jpg")).to_be_focused()


def test_copied_text_is_pasted_and_not_its_picture(tab):
    tab.paste({"text/plain": b"A cell", "text/html": b"<td>A cell</td>", "image/png": RED[2]})
    expect(tab.draft).to_have_value("A cell")
    expect(tab.page.locator(".tray li")).to_have_count(0)


def test_images_last_through_regenerating_reloading_and_editing(tab):
    tab.pick(RED)
    tab.exchange("", "One")
    expect(tab.titles).to_have_text(["red.png"])
    tab.server.say("Two")
    tab.button("Regenerate").click()
    expect(tab.replies).to_have_text(["Two"])
    assert tab.last_sent == [[part(RED)]]
    expect(tab.another().replies).to_have_text(["Two"])
    tab.page.reload()
    expect(tab.pictures).to_have_count(1)

    editor = tab.page.get_by_role("textbox", name="Edit the message")
    tab.draft.press("ArrowUp")
    tab.button("Remove red.png").click()
    editor.press("Escape")
    tab.draft.press("ArrowUp")
    tab.drop(BLUE, on=".editor")
    editor.fill("Both")
    tab.server.say("Three")
    editor.press("Enter")
    expect(tab.replies).to_have_text(["Three"])
    assert tab.last_sent == [[part(RED), part(BLUE), text("Both")]]


def test_a_draft_keeps_its_images_to_itself(tab):
    tab.exchange("One", "1")
    tab.pick(RED)
    tab.button("New conversation").click()
    expect(tab.thumbnails).to_have_count(0)
    tab.titles.click()
    expect(tab.thumbnails).to_have_count(1)


def test_a_message_without_a_reply_joins_the_next(tab):
    tab.page.route("**/chat/completions", lambda route: route.abort(), times=1)
    tab.send("Look")
    expect(tab.problem).to_be_visible()
    tab.pick(RED)
    tab.exchange("Here", "Red")
    expect(tab.replies).to_have_text(["Red"])
    assert tab.last_sent == [[text("Look"), part(RED), text("Here")]]


def test_a_large_photo_is_made_smaller_and_upright(tab):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    tab.pick(("photo.jpg", "image/jpeg", picture(size=(4000, 3000), form="JPEG", exif=exif)))
    tab.exchange("Go", "Red")  # At once: sending waits for the photo.
    expect(tab.replies).to_have_text(["Red"])
    sent = Image.open(io.BytesIO(base64.b64decode(tab.last_sent[0][0]["image_url"]["url"].partition(",")[2])))
    assert (sent.format, sent.size) == ("JPEG", (1773, 2364))


def test_a_file_that_comes_while_sending_waits_goes_with_that_message(visit, seeing):
    held_back = """const decode = createImageBitmap, gate = new Promise((open) => (window.openGate = open));
        window.createImageBitmap = (file) => gate.then(() => decode(file));"""
    tab = visit(seeing, script=held_back)
    tab.drop(RED)
    seeing.say("Two")
    tab.send("Count")
    tab.drop(BLUE)
    tab.page.evaluate("openGate()")
    expect(tab.replies).to_have_text(["Two"])
    assert tab.last_sent == [[part(RED), part(BLUE), text("Count")]]


def test_a_file_that_cannot_be_taken_says_why(tab, visit, server):
    expect(tab.button("Attach images")).to_be_visible()
    tab.drop(("a.pdf", "application/pdf", b"%PDF"), ("b.png", "image/png", b"no"), ("c.wav", "audio/wav", b""), RED)
    expect(tab.thumbnails).to_have_count(1)
    for fault in "a.pdf” is not attached: only images", "b.png” is not attached: it is damaged", "takes no audio":
        expect(tab.notices).to_contain_text(fault)
    tab.drop(*[RED] * 32)
    expect(tab.notices).to_have_text("A message takes up to 32 attachments.")
    expect(tab.thumbnails).to_have_count(32)

    plain = visit(server)
    expect(plain.page.get_by_role("heading", level=1)).to_have_text("tiny")
    expect(plain.page.locator(".attach")).to_be_hidden()
    plain.drop(RED)
    expect(plain.notices).to_have_text("“red.png” is not attached: this model reads only text.")


def test_version_2_imports_goes_on_and_exports_the_same(tab):
    tab.import_file(SAVED.replace(b"data:image/png;base64,", b"web/icon.svg?"))
    expect(tab.notices).to_contain_text("messages[0].media[0].url must be the data URL")
    tab.import_file(SAVED)
    expect(tab.notices).to_have_text("Imported 1 conversation.")
    assert tab.export_all() == json.loads(SAVED)
    tab.titles.click()
    expect(tab.pictures).to_have_count(1)
    tab.exchange("Thanks", "Welcome")
    expect(tab.replies.last).to_have_text("Welcome")
    assert [each["type"] for each in tab.last_sent[0]] == ["image_url", "text"]


def test_the_image_of_a_tool_is_shown_and_sent(tab):
    tab.server.say(call("paint", colour="red"), "Done.")
    tab.send("Paint")
    tab.button("Run").click()
    expect(tab.replies.last).to_have_text("Done.")
    assert [each["type"] for each in tab.last_sent[-1]] == ["image_url", "text"]
    tab.page.locator(".call summary").click()
    expect(tab.page.locator(".call img")).to_be_visible()
    assert tab.export_all()["version"] == 2


def test_audio_is_sent_as_mono_at_16_khz(visit, hearing):
    tab = visit(hearing)
    expect(tab.button("Attach audio")).to_be_visible()
    tone = 16_000 * np.sin(2 * np.pi * 440 * np.arange(44_100) / 44_100)
    with wave.open(file := io.BytesIO(), "wb") as stereo:
        stereo.setparams((2, 2, 44_100, 0, "NONE", ""))
        stereo.writeframes(np.stack([tone, 0 * tone], 1).astype("<i2").tobytes())
    tab.pick(("tone.wav", "audio/wav", file.getvalue()))
    tab.exchange("What is this?", "A tone.")
    expect(tab.replies).to_have_text(["A tone."])
    expect(tab.page.locator(".question audio")).to_have_js_property("duration", 1)

    with wave.open(io.BytesIO(base64.b64decode(tab.last_sent[0][0]["input_audio"]["data"]))) as sent:
        assert sent.getparams()[:4] == (1, 2, 16_000, 16_000)
        samples = np.frombuffer(sent.readframes(16_000), "<i2")
    assert np.abs(np.fft.rfft(samples)).argmax() == 440
    assert np.median(np.abs(samples)) == pytest.approx(8000 / 2**0.5, rel=0.02)


def test_a_phone(visit, seeing):
    tab = visit(seeing, viewport={"width": 360, "height": 640}, is_mobile=True, has_touch=True)
    tab.pick(("wide.png", "image/png", picture(size=(3000, 100))), *[BLUE] * 11)
    expect(tab.thumbnails).to_have_count(12)
    expect(tab.button("Send")).to_be_in_viewport(ratio=1)
    tab.button("Remove blue.jpg").last.tap()
    seeing.say("Many")
    tab.button("Send").tap()
    expect(tab.replies).to_have_text(["Many"])
    expect(tab.pictures).to_have_count(11)
    for box in ["html", "#scroller"]:
        assert tab.page.locator(box).evaluate("node => node.scrollWidth") <= 360
