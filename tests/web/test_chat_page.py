import re

import pytest
from fastapi import APIRouter, Request, Response

from support.servers import running, wait_until

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow

PHONE = {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True}


def test_a_conversation(tab):
    expect(tab.page.get_by_role("heading", level=1)).to_have_text("tiny")
    tab.exchange("Hello <b>there</b>", "<think>\nA *greeting*.\n</think>\n\nHi, **you** 🦙")
    expect(tab.questions).to_have_text(["Hello <b>there</b>"])
    expect(tab.replies.locator("strong")).to_have_text("you")
    expect(tab.page.locator(".figures")).to_have_text(re.compile(r"[\d.]+ tokens/s · \d+ tokens · \d+ in context"))
    expect(tab.page.get_by_role("status")).to_have_text("Hi, you 🦙")
    expect(tab.page.get_by_text("A greeting.")).to_be_hidden()
    tab.page.get_by_text("Reasoning").click()
    expect(tab.page.get_by_text("A greeting.")).to_be_visible()

    tab.exchange("More", "Yes")
    expect(tab.replies).to_have_text(["Hi, you 🦙", "Yes"])
    assert tab.last_sent == ["Hello <b>there</b>", "Hi, **you** 🦙", "More"]


def test_the_models_text_is_never_html(tab):
    text = '<img src=x onerror="document.title=1"> <script>document.title=1</script> [a](javascript:document.title=1)'
    tab.exchange("Go", f"{text}\n\n![cat](https://example.invalid/cat.png)")
    expect(tab.replies.locator("p")).to_have_text([text, "cat"])
    assert tab.replies.locator("*").evaluate_all("nodes => nodes.map((node) => node.localName)") == ["p", "p", "a"]


@pytest.mark.parametrize("is_secure", [True, False])
def test_copying_code(visit, server, is_secure):
    script = "window.board = navigator.clipboard;" + ("" if is_secure else "delete Navigator.prototype.clipboard")
    tab = visit(server, script=script, permissions=["clipboard-read", "clipboard-write"])
    code = 'def f():\n\treturn "<b>"  # 1'
    tab.exchange("Go", f"```python\n{code}\n```")
    expect(tab.replies.locator(".keyword")).to_have_text(["def", "return"])
    expect(tab.page.get_by_role("status")).to_have_text(code)
    tab.button("Copy the code").click()
    expect(tab.page.get_by_role("status")).to_have_text("Copied.")
    assert tab.page.evaluate("board.readText()") == code


def test_stopping_keeps_the_text_and_frees_the_server(visit, endless):
    tab = visit(endless)
    tab.send("Go")
    expect(tab.replies).to_contain_text("ab ab")
    tab.button("Stop").click()
    expect(tab.page.locator(".ending")).to_have_text("Stopped.")
    expect(tab.replies).to_contain_text("ab ab")
    expect(tab.draft).to_be_focused()
    wait_until(lambda: not endless.service.replies)


def test_the_page_follows_a_reply_until_the_user_scrolls_up(visit, endless):
    tab = visit(endless, viewport={"width": 400, "height": 300})
    scroller = tab.page.locator("#scroller")
    tab.send("Go")
    expect(tab.questions).not_to_be_in_viewport()
    expect(tab.replies).to_contain_text("ab " * 300)
    scroller.hover()
    tab.page.mouse.wheel(0, -1e6)
    expect(tab.questions).to_be_in_viewport()
    length = len(tab.replies.text_content())
    expect(tab.replies).to_have_text(re.compile(f"^.{{{length + 100}}}"))
    expect(tab.questions).to_be_in_viewport()
    tab.button("Go to the end").click()
    tab.page.keyboard.press("Escape")
    expect(tab.page.get_by_text("Stopped.")).to_be_in_viewport()


def test_editing_and_regenerating(tab):
    tab.exchange("One", "1")
    tab.exchange("Two", "2")
    tab.server.say("II")
    tab.button("Regenerate").click()
    expect(tab.replies).to_have_text(["1", "II"])
    assert tab.last_sent == ["One", "1", "Two"]

    tab.server.say("Un")
    tab.button("Edit").first.click()
    expect(tab.page.get_by_text("Sending discards 3 later messages.")).to_be_visible()
    tab.page.get_by_label("Edit the message").fill("Eins")
    tab.page.keyboard.press("Enter")
    expect(tab.replies).to_have_text(["Un"])
    assert tab.last_sent == ["Eins"]


def test_an_open_editor_counts_the_messages_that_come_later(tab):
    tab.exchange("One", "1")
    tab.button("Edit").click()
    expect(tab.page.locator(".editor .hint")).to_have_text("Sending discards 1 later message.")
    tab.exchange("Two", "2")
    expect(tab.page.locator(".editor .hint")).to_have_text("Sending discards 3 later messages.")


def test_settings_reach_the_server_and_last(tab):
    tab.exchange("Go", "a")
    assert set(tab.requests[-1]) == {"messages", "stream", "stream_options"}
    expect(tab.page.locator("#tools-setting")).to_have_attribute("hidden", "")
    tab.configure({"System prompt": "Be brief.", "Temperature": "0", "Max tokens": "3", "Thinking": "Off"})
    tab.page.reload()
    expect(tab.replies).to_have_text(["a"])
    tab.exchange("Again", "abcdefg")
    expect(tab.replies).to_have_text(["a", "abc"])
    expect(tab.page.locator(".ending").last).to_contain_text("reached Max tokens")
    assert tab.last_sent[0] == "Be brief."
    assert tab.requests[-1]["temperature"] == 0
    assert tab.requests[-1]["chat_template_kwargs"] == {"enable_thinking": False}


def test_the_theme_follows_the_system_until_one_is_chosen(visit, server):
    tab = visit(server, color_scheme="dark")
    expect(tab.page.locator("body")).to_have_css("background-color", "rgb(29, 28, 26)")
    tab.configure({"Theme": "Light"})
    expect(tab.page.locator("body")).to_have_css("background-color", "rgb(253, 252, 250)")


def test_a_full_context(visit, endless_model):
    with running(endless_model, engine={"n_ctx": 256}) as server:
        tab = visit(server)
        tab.send("Go")
        expect(tab.page.locator(".ending")).to_contain_text("context is full")
        tab.send("More")
        expect(tab.problem).to_contain_text("no longer fits in the model's context")
        expect(tab.questions).to_have_text(["Go", "More"])
        expect(tab.page.get_by_role("status")).to_have_text("")
        tab.button("Edit the last message").click()
        expect(tab.page.get_by_label("Edit the message")).to_have_value("More")
        tab.button("Start a new conversation").click()
        expect(tab.questions).to_have_count(0)


def test_a_server_that_goes_away_and_comes_back(visit, endless_model, chat_model):
    with running(endless_model) as server:
        tab = visit(server)
        tab.send("Go")
        expect(tab.replies).to_contain_text("ab ab")
    expect(tab.problem).to_contain_text(re.compile("connection to the server was lost|shutting down"))
    tab.button("Regenerate").click()
    expect(tab.problem).to_contain_text("cannot be reached")
    expect(tab.replies).to_contain_text("ab ab")

    with running(chat_model, alias="next", access={"port": int(server.url.rpartition(":")[2])}) as server:
        server.say("Back")
        tab.button("Try again").click()
        expect(tab.replies).to_have_text(["Back"])
        expect(tab.problem).to_be_hidden()
        expect(tab.page.get_by_role("heading", level=1)).to_have_text("next")


def test_a_stream_that_just_ends_is_not_a_whole_reply(tab):
    half = 'data: {"choices": [{"delta": {"content": "Half"}}]}\r\n\r\n: keep-alive\n\ndata: {"cho'
    tab.page.route("**/chat/completions", lambda route: route.fulfill(body=half), times=1)
    tab.send("Go")
    expect(tab.problem).to_contain_text("lost before the reply was complete")
    expect(tab.replies).to_have_text(["Half"])


def test_a_stream_that_cannot_be_read_frees_the_server(visit, endless):
    script = """const parse = JSON.parse;
        JSON.parse = (text) => parse(window.isGarbling && text?.includes("choices") ? "{" : text);"""
    tab = visit(endless, script=script)
    tab.send("Go")
    expect(tab.replies).to_contain_text("ab ab")
    tab.page.evaluate("window.isGarbling = true")
    expect(tab.problem).to_be_visible()
    wait_until(lambda: not endless.service.replies)


def test_a_message_that_got_no_reply_joins_the_next(tab):
    tab.page.route("**/chat/completions", lambda route: route.fulfill(status=429), times=1)
    tab.send("One")
    expect(tab.problem).to_contain_text("busy")
    tab.exchange("Two", "Both")
    assert tab.last_sent == ["One\n\nTwo"]


def test_the_key_is_asked_for_until_it_is_right(visit, chat_model):
    with running(chat_model, alias="locked", access={"api_keys": ("secret",)}) as server:
        tab = visit(server)
        field = tab.page.get_by_label("API key", exact=True)
        field.fill("wrong")
        field.press("Enter")
        expect(tab.page.get_by_text("refused that key")).to_be_visible()
        field.fill(" secret ")
        field.press("Enter")
        expect(tab.page.get_by_role("heading", level=1)).to_have_text("locked")
        tab.page.reload()
        tab.exchange("Go", "In")
        expect(tab.replies).to_have_text(["In"])

        other = tab.another()  # The key was not to be remembered.
        other.button("Cancel").click()
        expect(other.notices).to_contain_text("needs an API key")


def test_behind_a_path_prefix(visit, server, chat_model):
    proxy = APIRouter()

    @proxy.api_route("/team/chat/{path:path}", methods=["GET", "POST"])
    async def forward(request: Request, path: str):
        answer = server.http.request(request.method, f"/{path}", content=await request.body())
        return Response(answer.content, answer.status_code, media_type=answer.headers["content-type"])

    with running(chat_model, routers=[proxy]) as front:
        tab = visit(front, "/team/chat/")
        server.say("Through")
        tab.send("Go")
        expect(tab.replies).to_have_text(["Through"])
        paths = tab.page.evaluate("performance.getEntriesByType('resource').map(({ name }) => new URL(name).pathname)")
        assert all(path.startswith("/team/chat/") for path in paths)


def test_the_keyboard_alone(tab):
    keys = tab.page.keyboard
    tab.server.say("First", "Second")
    expect(tab.draft).to_be_focused()
    keys.press("Enter")
    for key in ["a", "Shift+Enter", "b", "Enter"]:
        keys.press(key)
    expect(tab.replies).to_have_text(["First"])
    tab.wait()
    assert [request["messages"][0]["content"] for request in tab.requests] == ["a\nb"]

    keys.press("ArrowUp")
    expect(tab.page.get_by_label("Edit the message")).to_be_focused()
    keys.press("Escape")
    expect(tab.button("Edit")).to_be_focused()
    for key in ["Tab", "Tab", "Enter"]:
        keys.press(key)
    expect(tab.replies).to_have_text(["Second"])

    keys.press("Control+Shift+O")
    expect(tab.replies).to_have_count(0)
    expect(tab.draft).to_be_focused()
    tab.titles.focus()
    for key in ["Tab", "Enter", "x", "Enter"]:
        keys.press(key)
    expect(tab.titles).to_have_text(["x"])
    expect(tab.button("Rename")).to_be_focused()


def test_enter_that_confirms_a_composition_sends_nothing(tab):
    tab.draft.focus()
    composition = {"text": "にほん", "selectionStart": 3, "selectionEnd": 3}
    tab.page.context.new_cdp_session(tab.page).send("Input.imeSetComposition", composition)
    tab.page.keyboard.press("Enter")
    tab.draft.dispatch_event("keydown", {"key": "Enter", "keyCode": 229})  # As Safari does it.
    expect(tab.draft).to_have_value(re.compile("にほん"))
    assert not tab.requests


def test_a_phone(visit, server):
    tab = visit(server, **PHONE)
    wide = "w" * 90
    server.say(f"{wide}\n\n```\n{wide}\n```\n\n|a|b|\n|-|-|\n|{wide}|c|")
    tab.send(wide)
    expect(tab.draft).to_have_value(f"{wide}\n")
    tab.button("Send").tap()
    expect(tab.button("Regenerate")).to_be_visible()
    for part in ["html", "#scroller"]:
        assert tab.page.locator(part).evaluate("node => node.scrollWidth") <= 360

    expect(tab.titles).to_be_hidden()
    tab.button("Conversations").tap()
    expect(tab.titles).to_be_in_viewport()
    tab.button("New conversation").tap()
    expect(tab.titles).to_be_hidden()
    expect(tab.replies).to_have_count(0)
