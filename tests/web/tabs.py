"""A tab with the chat in it, used as a person would use it."""

import json
from pathlib import Path

from playwright.sync_api import expect


class Tab:
    def __init__(self, profile, server, url):
        self.server = server
        self.page = page = profile.new_page()
        self.requests = []
        """The body of each chat request."""
        page.on("request", self._note)
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(url)
        self.draft = page.get_by_role("textbox", name="Message", exact=True)
        self.questions = page.locator(".bubble")
        self.replies = page.locator(".reply > .markdown")
        self.thumbnails = page.locator(".tray img")
        self.pictures = page.locator(".question > .gallery img")
        self.titles = page.locator("#conversations a")
        self.problem = page.locator("#problem")
        self.notices = page.locator("#notices")

    def _note(self, request):
        if request.url.endswith("/chat/completions"):
            self.requests.append(request.post_data_json)

    @property
    def last_sent(self):
        return [message["content"] for message in self.requests[-1]["messages"]]

    def another(self):
        return Tab(self.page.context, self.server, self.page.url)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def send(self, text):
        self.draft.fill(text)
        self.draft.press("Enter")

    def wait(self):
        """Until the turn is over."""
        expect(self.page.locator("#send")).to_be_visible()

    def exchange(self, question, reply):
        self.server.say(reply)
        self.send(question)
        self.wait()

    def pick(self, *files):
        """Each file is a name, a type and bytes."""
        with self.page.expect_file_chooser() as chooser:
            self.page.locator("#composer .attach").press("Enter")
        chooser.value.set_files([dict(zip(("name", "mimeType", "buffer"), file, strict=True)) for file in files])

    def drop(self, *files, on="#scroller"):
        script = """(files) => {
            const transfer = new DataTransfer();
            for (const [name, type, bytes] of files) {
                transfer.items.add(new File([Uint8Array.from(bytes)], name, { type }));
            }
            return transfer;
        }"""
        transfer = self.page.evaluate_handle(script, [(name, kind, list(data)) for name, kind, data in files])
        for step in "dragover", "drop":
            self.page.dispatch_event(on, step, {"dataTransfer": transfer})

    def paste(self, contents):
        """By way of the real clipboard. `contents` has the bytes of each type."""
        self.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        script = """(contents) => {
            const blobs = contents.map(([type, bytes]) => [type, new Blob([Uint8Array.from(bytes)], { type })]);
            return navigator.clipboard.write([new ClipboardItem(Object.fromEntries(blobs))]);
        }"""
        self.page.evaluate(script, [(kind, list(data)) for kind, data in contents.items()])
        self.draft.press("Control+V")

    def configure(self, fields):
        self.button("Settings").click()
        for label, value in fields.items():
            field = self.page.locator("#settings").get_by_label(label)
            is_choice = field.evaluate("field => field.tagName") == "SELECT"
            field.select_option(label=value) if is_choice else field.fill(value)
        self.button("Save").click()
        expect(self.page.locator("#settings")).to_be_hidden()

    def act_on(self, title, action):
        row = self.page.locator("#conversations li").filter(has=self.page.get_by_role("link", name=title, exact=True))
        row.hover()
        row.get_by_role("button", name=action).click()

    def rename(self, title, new_title):
        self.act_on(title, "Rename")
        self.page.get_by_label("Title").fill(new_title)
        self.page.keyboard.press("Enter")

    def delete(self, title):
        self.act_on(title, "Delete")
        self.page.get_by_role("dialog").get_by_role("button", name="Delete").click()

    def export_all(self):
        with self.page.expect_download() as download:
            self.button("Export all").click()
        return json.loads(Path(download.value.path()).read_bytes())

    def import_file(self, content):
        with self.page.expect_file_chooser() as chooser:
            self.button("Import").click()
        chooser.value.set_files({"name": "saved.json", "mimeType": "application/json", "buffer": content})
