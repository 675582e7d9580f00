// The list of conversations, and what can be done with them. On a narrow screen it is a drawer.

import { fromArchive, toArchive } from "./archive.js";
import { ask, byId, element, iconButton } from "./dom.js";
import { storageProblem } from "./library.js";
import { count, notify, warn } from "./notices.js";

const KEEP_DOWNLOAD_MS = 60_000;

export class Sidebar {
  #library;
  #shown = "";

  constructor(library) {
    this.#library = library;
    byId("open-sidebar").onclick = () => this.#slide(true);
    byId("close-sidebar").onclick = byId("scrim").onclick = () => this.close();
    matchMedia("(max-width: 760px)").onchange = () => this.close();
    byId("export-all").onclick = async () => this.#export(await library.list(), "conversations");
    byId("import").onclick = () => byId("import-file").click();
    byId("import-file").onchange = async ({ target }) => {
      const [file] = target.files;
      if (file) await this.#import(file);
      target.value = ""; // Or choosing the same file again would be no change.
    };
  }

  get isOpen() {
    return document.body.classList.contains("drawer-open");
  }

  close() {
    if (this.isOpen) this.#slide(false);
  }

  show(summaries, currentId) {
    const state = JSON.stringify([currentId, summaries.map(({ id, title }) => [id, title])]);
    if (state === this.#shown) return;
    this.#shown = state;
    const list = byId("conversations");
    const focused = list.contains(document.activeElement) && document.activeElement.id;
    list.replaceChildren();
    for (const summary of summaries) list.append(this.#row(summary, summary.id === currentId));
    if (focused) (byId(focused) ?? byId("new")).focus();
    byId("export-all").disabled = !summaries.length;
  }

  #slide(open) {
    document.body.classList.toggle("drawer-open", open);
    document.querySelector("main").inert = open;
    byId("open-sidebar").ariaExpanded = open;
    byId(open ? "new" : "open-sidebar").focus();
  }

  #row(summary, isCurrent) {
    const { id, title } = summary;
    const link = {
      href: `#${id}`,
      title,
      dir: "auto",
      ariaCurrent: isCurrent ? "page" : null,
      onclick: () => this.close(),
    };
    const controls = [
      element("a", link, title || "Untitled"),
      iconButton("edit", "Rename", () => this.#rename(summary)),
      iconButton("export", "Export", () => this.#export([summary], title)),
      iconButton("delete", "Delete", () => this.#delete(summary)),
    ];
    controls.forEach((control, i) => (control.id = `row-${id}-${i}`));
    for (const button of controls.slice(1)) button.setAttribute("aria-describedby", controls[0].id);
    return element("li", {}, controls);
  }

  async #rename({ id, title }) {
    const field = byId("rename").querySelector("input");
    field.value = title;
    field.select();
    if (await ask(byId("rename"))) this.#library.rename(id, field.value.trim());
  }

  async #delete({ id, title }) {
    byId("delete-name").textContent = title;
    if (await ask(byId("delete"))) this.#library.remove(id);
  }

  async #export(summaries, name) {
    // One that cannot be read must not hold back the others, which may be nowhere but in this tab.
    const read = ({ id, title }) =>
      this.#library.read(id).catch((error) => warn(`${storageProblem(error)} “${title}” is not exported.`, "export"));
    const conversations = await Promise.all(summaries.map(read));
    const words = name.slice(0, 60).match(/[\p{L}\p{M}\p{N}]+/gu) ?? [];
    try {
      const href = URL.createObjectURL(toArchive(conversations.filter(Boolean)));
      element("a", { href, download: `${["llama", ...words].join("-")}.json` }).click();
      setTimeout(() => URL.revokeObjectURL(href), KEEP_DOWNLOAD_MS);
    } catch (error) {
      warn(`Nothing was exported: ${error.message}. Export the conversations one at a time.`, "export");
    }
  }

  async #import(file) {
    this.close();
    try {
      const conversations = await fromArchive(file);
      const added = await this.#library.add(conversations);
      const known = conversations.length - added;
      notify(
        `Imported ${count(added, "conversation")}${known ? `, and skipped ${known} that you already have` : ""}.`,
        "import",
      );
    } catch (error) {
      const cause = error instanceof DOMException ? `. ${storageProblem(error)}` : `: ${error.message}.`;
      warn(`Nothing was imported from ${file.name}${cause}`, "import");
    }
  }
}
