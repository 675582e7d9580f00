// The field where messages are written, with its attachments and its Send and Stop buttons.

import { byId, isRepeat } from "./dom.js";
import { plainText } from "./markdown.js";
import { offerKinds } from "./media-kinds.js";
import { announce } from "./notices.js";
import { enhance, fitHeight, focusDraft, isComposing } from "./text-field.js";
import { Tray, receiveFiles } from "./tray.js";

export class Composer {
  #field = byId("draft");
  #conversation = null;
  #tray = null;
  #drafts = new WeakMap();

  constructor(transcript) {
    enhance(this.#field);
    receiveFiles(document.body, () => this.#tray);
    byId("composer").onsubmit = async (event) => {
      event.preventDefault();
      const tray = this.#tray;
      if (!(await tray.settled()) || tray !== this.#tray || this.#conversation.busy) return;
      if (!this.#field.value.trim() && !tray.media.length) return;
      this.#conversation.send(this.#field.value, tray.media);
      this.#write("");
      tray.clear();
      transcript.follow();
      focusDraft();
    };
    byId("stop").onclick = (click) => {
      if (isRepeat(click)) return; // Send was in this place a moment ago.
      this.#conversation.stop();
      focusDraft();
    };
    this.#field.addEventListener("keydown", (event) => {
      if (event.key !== "ArrowUp" || this.#field.value || this.#conversation.busy || isComposing(event)) return;
      event.preventDefault();
      transcript.editLast();
    });
  }

  show(conversation) {
    const draft = this.#drafts.get(conversation);
    if (this.#conversation) {
      this.#conversation.removeEventListener("state", this.#onState);
      this.#drafts.set(this.#conversation, { text: this.#field.value, tray: this.#tray });
      this.#write(draft?.text ?? "");
      announce("");
    }
    this.#tray = draft?.tray ?? new Tray(this.#field);
    byId("tray").replaceChildren(this.#tray.node);
    byId("attach").replaceChildren(this.#tray.button);
    offerKinds(this.#tray.button); // The model may have changed while the button was off the page.
    this.#conversation = conversation;
    conversation.addEventListener("state", this.#onState);
    this.#showButton();
  }

  #write(text) {
    this.#field.value = text;
    fitHeight(this.#field);
  }

  #showButton() {
    byId("send").hidden = this.#conversation.busy;
    byId("stop").hidden = !this.#conversation.busy;
  }

  // A screen reader hears a reply once, whole, and not token by token.
  #onState = () => {
    const { approval, busy, messages, problem } = this.#conversation;
    this.#showButton();
    if (approval) announce(`The model asks to run ${approval.call.name}.`);
    else if (busy) announce("Replying.");
    else announce(!problem && messages.at(-1).role === "assistant" ? plainText(messages.at(-1).content) : "");
  };
}
