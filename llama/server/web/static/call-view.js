// A tool call: folded, except while it waits for the user's leave to run.

import { element, isRepeat, patch, setText } from "./dom.js";
import { highlight } from "./highlight.js";
import { gallery } from "./media-view.js";
import { focusDraft } from "./text-field.js";

const OUTCOMES = { done: "Done", failed: "Failed", declined: "Declined" };

// Characters that are invisible or reorder their neighbours could make a call look like another.
const UNSEEN = /[\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}\x7f-\x9f]/gu;
const spelledOut = (json) => json.replace(UNSEEN, (found) => found.split("").map(escapeUnit).join(""));
const escapeUnit = (unit) => `\\u${unit.charCodeAt().toString(16).padStart(4, "0")}`;

export class CallView {
  #call;
  #name = element("code");
  #state = element("span", { className: "state" });
  #arguments = element("pre", { className: "arguments" });
  #shownArguments = "";
  #result = element("pre", { className: "result" });
  #details = element("details", {}, [element("summary", {}, [this.#name, this.#state]), this.#arguments, this.#result]);
  #gallery = null;
  #question = null;
  node = element("div", { className: "call" }, this.#details);

  constructor(call) {
    this.#call = call;
  }

  update({ approval, running }, isLive) {
    const call = this.#call;
    const isAsked = approval?.call === call;
    const pending = isAsked ? "Needs your approval" : running === call ? "Running…" : isLive ? "…" : "Not run";
    setText(this.#name, call.name);
    setText(this.#state, OUTCOMES[call.outcome] ?? pending);
    this.node.dataset.state = isAsked ? "asked" : (call.outcome ?? "");
    if (call.arguments !== this.#shownArguments) {
      this.#shownArguments = call.arguments;
      patch(this.#arguments, [element("code", {}, highlight(spelledOut(call.arguments), "json"))]);
    }
    this.#result.hidden = call.result === undefined;
    setText(this.#result, call.result ?? "");
    if (call.media) this.#gallery ??= this.#details.appendChild(gallery(call.media));

    if (isAsked === Boolean(this.#question)) return;
    this.#details.open = isAsked;
    this.#question?.remove();
    this.#question = null;
    if (isAsked) this.#ask(approval);
  }

  #ask({ call, server, decide }) {
    const answer = (allowed) => (click) => {
      if (isRepeat(click)) return; // The next call's button appears under the pointer.
      decide(allowed);
      focusDraft();
    };
    const text = server ? `Run ${call.name}, from the server “${server}”?` : `Run ${call.name}?`;
    this.#question = element("div", { className: "row approval", role: "group", ariaLabel: text, tabIndex: -1 }, [
      element("span", {}, text),
      element("button", { onclick: answer(false) }, "Decline"),
      element("button", { className: "primary", onclick: answer(true) }, "Run"),
    ]);
    this.node.append(this.#question);
    // The group takes the focus, and not a button, so that a key meant for the composer runs nothing.
    if (!document.activeElement.value) this.#question.focus({ preventScroll: true });
  }
}
