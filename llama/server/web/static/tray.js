// The attachments of a message that is being written, and the ways to add one: picking, pasting and dropping.

import { element, iconButton } from "./dom.js";
import { acceptedTypes, offerKinds } from "./media-kinds.js";
import { mediaView } from "./media-view.js";
import { attachmentOf } from "./media.js";
import { announce, warn, withdraw } from "./notices.js";
import { isTouchOnly } from "./text-field.js";

const MAX_ATTACHMENTS = 32;

export class Tray {
  node = element("ul", { className: "tray", ariaLabel: "Attachments" });
  button = iconButton("attach", "Attach", () => this.#pick());
  #field;
  /** For each item of the list, its attachment, or null while its file is being read. */
  #held = new Map();
  #reading = Promise.resolve();

  constructor(field, media = []) {
    this.#field = field;
    offerKinds(this.button);
    for (const attachment of media) this.#fill(this.#newItem(), attachment);
  }

  get media() {
    return [...this.#held.values()].filter(Boolean);
  }

  /** Resolves once all files are read, with any that are added meanwhile, to whether all of them could be. */
  async settled() {
    const waiting = [...this.#held.keys()];
    const reading = this.#reading;
    await reading;
    return waiting.every((item) => this.#held.has(item)) && (reading === this.#reading || this.settled());
  }

  clear() {
    for (const item of [...this.#held.keys()]) this.#remove(item);
    withdraw("attach");
  }

  add(files) {
    withdraw("attach");
    const faults = [];
    const refuse = (text) => {
      faults.push(text);
      warn(faults.join(" "), "attach");
    };
    const fitting = [...files].slice(0, Math.max(0, MAX_ATTACHMENTS - this.#held.size));
    if (fitting.length < files.length) refuse(`A message takes up to ${MAX_ATTACHMENTS} attachments.`);
    for (const file of fitting) {
      const item = this.#newItem();
      // One at a time, since a decoded photo takes a hundred megabytes or more.
      this.#reading = this.#reading.then(async () => {
        try {
          this.#fill(item, await attachmentOf(file));
          announce(`Attached ${file.name}.`);
        } catch (error) {
          this.#remove(item);
          refuse(`“${file.name}” is not attached: ${error.message}.`);
        }
      });
    }
  }

  #pick() {
    const input = element("input", { type: "file", multiple: true, accept: acceptedTypes() });
    input.onchange = () => {
      this.add(input.files);
      this.#focusField();
    };
    input.click();
  }

  #newItem() {
    const item = this.node.appendChild(element("li", { className: "waiting" }));
    this.#held.set(item, null);
    return item;
  }

  #fill(item, attachment) {
    this.#held.set(item, attachment);
    const remove = iconButton("close", `Remove ${attachment.name}`, () => {
      this.#remove(item);
      this.#focusField();
    });
    item.className = "";
    item.append(mediaView(attachment), remove);
  }

  #remove(item) {
    this.#held.delete(item);
    item.remove();
  }

  #focusField() {
    if (!isTouchOnly()) this.#field.focus();
  }
}

/** Files that are pasted or dropped within `target` go to the tray that `currentTray` gives. */
export function receiveFiles(target, currentTray) {
  const hasFiles = ({ types }) => types.includes("Files") && !document.querySelector("dialog[open]");
  const take = (event, { files }) => {
    event.preventDefault();
    event.stopPropagation();
    currentTray().add(files);
  };
  target.addEventListener("paste", (event) => {
    // A word processor or a spreadsheet adds a picture of the text that was copied.
    const isText = ["text/plain", "text/html"].every((type) => event.clipboardData.types.includes(type));
    if (hasFiles(event.clipboardData) && !isText) take(event, event.clipboardData);
  });
  target.addEventListener("dragover", (event) => {
    if (!hasFiles(event.dataTransfer)) return;
    event.preventDefault(); // Or the browser would leave the page for the file.
    event.stopPropagation();
    target.classList.add("drop-target");
  });
  target.addEventListener("dragleave", () => target.classList.remove("drop-target"));
  target.addEventListener("drop", (event) => {
    target.classList.remove("drop-target");
    if (hasFiles(event.dataTransfer)) take(event, event.dataTransfer);
  });
}
