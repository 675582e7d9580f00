import codecs
import json
import random
from pathlib import Path

import pytest

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow

SAVED = Path(__file__).with_name("conversations-v1.json").read_bytes()


def test_conversations_are_kept_renamed_and_deleted(tab):
    tab.exchange("One", "1")
    tab.button("New conversation").click()
    tab.exchange("Two", "2")
    tab.rename("One", "<i>Uno</i>")
    expect(tab.titles).to_have_text(["Two", "<i>Uno</i>"])
    tab.page.reload()
    expect(tab.replies).to_have_text(["2"])

    tab.draft.fill("Unsent")
    tab.titles.last.click()
    expect(tab.replies).to_have_text(["1"])
    expect(tab.draft).to_have_value("")
    tab.page.go_back()
    expect(tab.draft).to_have_value("Unsent")

    tab.delete("Two")
    expect(tab.replies).to_have_count(0)
    tab.page.reload()
    expect(tab.titles).to_have_text(["<i>Uno</i>"])


def test_a_reply_goes_on_out_of_sight_and_ends_with_its_conversation(visit, endless):
    tab = visit(endless)
    tab.send("Go")
    expect(tab.replies).to_contain_text("ab")
    tab.button("New conversation").click()
    tab.wait()
    tab.titles.click()
    expect(tab.button("Stop")).to_be_visible()
    with tab.page.expect_event("requestfailed"):
        tab.delete("Go")
    expect(tab.titles).to_have_count(0)
    tab.page.reload()
    expect(tab.button("Export all")).to_be_disabled()


def test_version_1_imports_goes_on_and_exports_the_same(tab):
    tab.import_file(codecs.BOM_UTF8 + SAVED.replace(b"\n", b"\r\n"))
    expect(tab.notices).to_have_text("Imported 1 conversation.")
    tab.import_file(SAVED)
    expect(tab.notices).to_contain_text("skipped 1")
    assert tab.export_all() == json.loads(SAVED)

    tab.titles.click()
    expect(tab.replies.last).to_have_text("It is 17.5 °C.")
    tab.exchange("Thanks", "Welcome")
    assert tab.last_sent == ["How warm is it in Zürich?", "", "17.5", "It is **17.5 °C**.", "Thanks"]


def test_a_faulty_file_imports_nothing_and_says_why(tab):
    for content, cause in [
        (SAVED[:-9], "not JSON"),
        (SAVED.decode().encode("cp1252"), "not JSON in UTF-8"),
        (b"null", "not a file of exported conversations"),
        (SAVED.replace(b'"version": 1', b'"version": 3'), "format version 3"),
        (SAVED.replace(b'"17.5"', b"17.5"), "conversations[0].messages[1].calls[0].result must be text"),
        (SAVED.replace(b'"user"', b'"robot"'), 'messages[0].role must be "user" or "assistant"'),
        (SAVED.replace(b"2026-01", b"2026-13"), "updated must be an ISO 8601 date"),
    ]:
        tab.import_file(content)
        expect(tab.notices.locator(".bad")).to_contain_text(cause)
    expect(tab.titles).to_have_count(0)
    tab.exchange("Go", "On")
    expect(tab.notices).to_be_empty()
    tab.import_file(b"null")
    expect(tab.notices).not_to_be_empty()
    tab.button("New conversation").click()
    expect(tab.notices).to_be_empty()


def test_two_tabs_keep_in_step(tab):
    tab.exchange("One", "1")
    other = tab.another()
    expect(other.replies).to_have_text(["1"])
    other.exchange("Two", "2")
    expect(tab.replies).to_have_text(["1", "2"])
    tab.rename("One", "Both")
    expect(other.titles).to_have_text(["Both"])
    other.delete("Both")
    expect(tab.titles).to_have_count(0)
    expect(tab.replies).to_have_count(0)


def test_two_tabs_that_write_at_once_lose_nothing(tab):
    held = []
    tab.page.route("**/chat/completions", lambda route, _request: held.append(route))
    tab.send("One")
    expect(tab.titles).to_have_text(["One"])
    other = tab.another()
    expect(other.questions).to_have_text(["One"])
    other.exchange("Two", "Fast")
    tab.server.say("Slow")
    held[0].continue_()
    expect(tab.notices).to_contain_text("Another tab changed")
    tab.wait()

    expect(other.titles).to_have_text(["One (copy)", "One"])
    tab.page.reload()
    expect(tab.replies).to_have_text(["Slow"])
    tab.titles.last.click()
    expect(tab.replies).to_have_text(["Fast"])


def test_full_storage_loses_nothing_and_says_so(tab):
    quota = {"origin": tab.server.url, "quotaSize": 1}
    tools = tab.page.context.new_cdp_session(tab.page)
    tools.send("Storage.overrideQuotaForOrigin", quota)
    tab.exchange(random.Random(0).randbytes(4000).hex(), "Kept")
    expect(tab.notices).to_contain_text("storage is full")
    assert tab.export_all()["conversations"][0]["messages"][1]["content"] == "Kept"

    tools.send("Storage.overrideQuotaForOrigin", {"origin": tab.server.url})
    tab.exchange("More", "Saved")
    expect(tab.notices).to_be_empty()
    expect(tab.another().replies).to_have_text(["Kept", "Saved"])


def test_the_chat_works_where_storage_is_forbidden(visit, server):
    script = """for (const name of ["localStorage", "sessionStorage", "indexedDB"]) {
        Object.defineProperty(window, name, { get() { throw new DOMException("denied", "SecurityError"); } });
    }"""
    tab = visit(server, script=script)
    tab.configure({"System prompt": "Be brief."})
    tab.exchange("Go", "Fine")
    expect(tab.replies).to_have_text(["Fine"])
    expect(tab.notices).to_contain_text("is not saved")
    assert tab.last_sent == ["Be brief.", "Go"]


def test_storage_that_did_not_open_is_tried_again(visit, server):
    script = """const open = indexedDB.open.bind(indexedDB);
        indexedDB.open = (...given) => {
            if (window.hasRoom) return open(...given);
            throw new DOMException("full", "QuotaExceededError");
        };"""
    tab = visit(server, script=script)
    tab.exchange("One", "1")
    expect(tab.notices).to_contain_text("storage is full")
    tab.page.evaluate("window.hasRoom = true")
    tab.exchange("Two", "2")
    expect(tab.notices).to_be_empty()


def test_news_from_another_tab_between_two_saves_undoes_neither(tab):
    contents = tab.page.evaluate("""async () => {
        let channel;
        window.BroadcastChannel = class { constructor() { channel = this; } postMessage() {} };
        const library = new (await import("./web/library.js")).Library();
        const conversation = library.create();
        const save = (content) => {
            conversation.messages.push({ role: "user", content });
            conversation.dispatchEvent(new Event("save"));
        };
        save("One");
        await null; // Its writing begins.
        channel.onmessage({ data: conversation.id });
        save("Two");
        await library.rename(conversation.id, "After both");
        const stored = await (await import("./web/database.js")).read(conversation.id);
        return stored.messages.map(({ content }) => content);
    }""")
    assert contents == ["One", "Two"]


def test_a_conversation_that_cannot_be_read_does_not_stop_an_export(tab):
    tab.import_file(SAVED)
    expect(tab.titles).to_have_count(1)
    tab.exchange("Open", "Here")
    tab.page.evaluate("() => { IDBObjectStore.prototype.get = () => { throw new DOMException('damaged'); }; }")
    assert [each["title"] for each in tab.export_all()["conversations"]] == ["Open"]
    expect(tab.notices).to_contain_text("is not exported")
