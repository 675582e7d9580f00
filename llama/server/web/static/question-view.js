// A message of the user's, and its editor.

import { copyButton } from "./clipboard.js";
import { element, iconButton, setText } from "./dom.js";
import { gallery } from "./media-view.js";
import { count } from "./notices.js";
import { enhance, fitHeight, focusDraft, isComposing } from "./text-field.js";
import { Tray, receiveFiles } from "./tray.js";

export class QuestionView {
  #conversation;
  #edit = iconButton("edit", "Edit", () => this.edit());
  #editor = null;

  constructor(message, conversation) {
    this.message = message;
    this.#conversation = conversation;
    this.node = element("article", { className: "question", ariaLabel: "You" }, [
      gallery(message.media),
      element("div", { className: "bubble", dir: "auto" }, message.content),
      element("footer", {}, [copyButton("Copy the message", () => message.content), this.#edit]),
    ]);
  }

  update() {
    this.#edit.disabled = this.#conversation.busy;
    if (!this.#editor) return;
    const later = this.#conversation.messages.length - this.#index - 1;
    setText(this.#editor.querySelector(".hint"), later ? `Sending discards ${count(later, "later message")}.` : "");
    this.#editor.querySelector(".primary").disabled = this.#conversation.busy;
  }

  edit() {
    if (this.#editor) return this.#editor.querySelector("textarea").focus();
    const field = element("textarea", {
      value: this.message.content,
      rows: 1,
      dir: "auto",
      ariaLabel: "Edit the message",
    });
    const tray = new Tray(field, this.message.media);
    this.#editor = element("form", { className: "editor" }, [
      tray.node,
      field,
      element("div", { className: "row" }, [
        tray.button,
        element("span", { className: "hint" }),
        element("button", { type: "button", onclick: () => this.#cancel() }, "Cancel"),
        element("button", { className: "primary" }, "Send"),
      ]),
    ]);
    receiveFiles(this.#editor, () => tray);
    this.#editor.onsubmit = async (event) => {
      event.preventDefault();
      if (!(await tray.settled()) || !field.isConnected || this.#conversation.busy) return;
      if (!field.value.trim() && !tray.media.length) return;
      this.#conversation.send(field.value, tray.media, this.#index);
      focusDraft();
    };
    this.#editor.onkeydown = (event) => {
      if (event.key !== "Escape" || isComposing(event)) return;
      event.stopPropagation();
      this.#cancel();
    };
    this.node.prepend(this.#editor);
    this.update();
    enhance(field);
    fitHeight(field);
    field.focus();
    this.#editor.scrollIntoView({ block: "nearest" });
  }

  get #index() {
    return this.#conversation.messages.indexOf(this.message);
  }

  #cancel() {
    this.#editor.remove();
    this.#editor = null;
    this.#edit.focus();
  }
}
