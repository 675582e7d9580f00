// One conversation, and the loop that gets its replies and runs its tools.

import { callTool, listTools, streamChat } from "./api.js";
import { absorb, hasResult, isPlaceholder, newReply, toApi } from "./messages.js";
import { count } from "./notices.js";
import { currentSettings, requestFields } from "./settings.js";

const TITLE_LENGTH = 60;
const CHECKPOINT_MS = 2000;
const DECLINED = "The user declined to run this tool.";
const INTERRUPTED = "The user stopped waiting for this tool. It may have run.";
const UNANSWERED = "No result has come from this tool. It may have run.";

// Not `randomUUID`, which a page lacks when it comes over plain HTTP from another machine.
export const newId = () => [...crypto.getRandomValues(new Uint32Array(3))].map((part) => part.toString(36)).join("");

/** Events: "change" for anything that shows, "state" when `busy` or `approval` changes, "save" for what is worth keeping. */
export class Conversation extends EventTarget {
  /** The error with which the last turn failed. */
  problem = null;
  /** While a call waits for the user: `{ call, server, decide(allowed) }`. */
  approval = null;
  /** The call whose tool is at work. */
  running = null;
  #turn = null;

  constructor({ id = newId(), title = "", updated = Date.now(), revision = 0, messages = [] } = {}) {
    super();
    Object.assign(this, { id, title, updated, revision, messages });
  }

  get busy() {
    return this.#turn !== null;
  }

  /** What is worth keeping: all but a reply that has not begun. If the tab closes now, a tool at work may have run. */
  get record() {
    const { id, title, updated, revision, running } = this;
    const settled = (call) => (call === running ? { ...call, result: UNANSWERED, outcome: "failed" } : call);
    const messages = this.messages
      .filter((message) => !isPlaceholder(message))
      .map((message) => (message.calls?.includes(running) ? { ...message, calls: message.calls.map(settled) } : message));
    return { id, title, updated, revision, messages };
  }

  /** With an `index`, the message takes the place of that one and of all after it. */
  send(content, media = [], index = this.messages.length) {
    if (this.busy) return;
    this.title ||= titleFor(content.trim() ? content : media[0].name);
    this.messages.splice(index, Infinity, { role: "user", content, ...(media.length && { media }) });
    this.#emit("save");
    this.#answer();
  }

  /** Replaces the replies to the last message. They come back if nothing takes their place. */
  regenerate() {
    if (!this.busy) this.#answer(this.messages.splice(this.messages.findLastIndex(({ role }) => role === "user") + 1));
  }

  /** Replaces the last reply, unless it holds the results of tools: those must not run twice. */
  retry() {
    const { role, calls } = this.messages.at(-1);
    if (!this.busy) this.#answer(role === "user" || calls.some(hasResult) ? [] : this.messages.splice(-1));
  }

  stop() {
    this.#turn?.abort();
    this.approval?.decide(false);
  }

  /** Takes over what another tab saved. Equal messages stay the same objects, so their views stay too. */
  adopt({ messages, ...summary }) {
    const kept = (message, i) =>
      JSON.stringify(message) === JSON.stringify(this.messages[i]) ? this.messages[i] : message;
    Object.assign(this, summary, { messages: messages.map(kept), problem: null });
    this.#emit("change");
  }

  async #answer(replaced = []) {
    const { signal } = (this.#turn = new AbortController());
    const before = this.messages.length;
    this.problem = null;
    try {
      await this.#converse(signal);
    } catch (error) {
      if (isPlaceholder(this.messages.at(-1))) this.messages.pop();
      if (!signal.aborted) this.problem = error;
      else if (this.messages.at(-1)?.finish === "unfinished") this.messages.at(-1).finish = "stopped";
      this.#turn.abort(); // If the fault was in reading the stream, the server is still writing it.
    }
    if (this.messages.length === before) this.messages.push(...replaced);
    this.#turn = null;
    this.#emit("save", "state", "change");
  }

  async #converse(signal) {
    const settings = currentSettings();
    let reply = this.#begin();
    const { tools, maxRounds } = settings.tools === "off" ? { tools: [], maxRounds: 0 } : await listTools(signal);
    const fields = requestFields(settings);
    if (tools.length) fields.tools = tools.map((tool) => ({ type: "function", function: tool.function }));

    for (let round = 0; ; round++, reply = this.#begin()) {
      await this.#receive(reply, { ...fields, messages: toApi(this.messages, settings.system) }, signal);
      if (reply.finish !== "tool_calls") return;
      if (round >= maxRounds)
        throw new Error(`The model still wants tools after ${count(maxRounds, "round")} of calls, which is the limit.`);
      for (const call of reply.calls) {
        await this.#offer(call, tools.find((tool) => tool.function.name === call.name)?.server, signal);
      }
    }
  }

  #begin() {
    this.messages.push(newReply());
    this.#emit("state", "change");
    return this.messages.at(-1);
  }

  async #receive(reply, fields, signal) {
    let saved = performance.now();
    for await (const chunk of streamChat(fields, signal)) {
      absorb(reply, chunk);
      this.#emit("change");
      if (performance.now() - saved > CHECKPOINT_MS && !isPlaceholder(reply)) {
        saved = performance.now();
        this.#emit("save");
      }
    }
    if (reply.finish === "length" && reply.tokens !== fields.max_tokens) reply.finish = "server_limit";
  }

  async #offer(call, server, signal) {
    signal.throwIfAborted();
    const allowed = await new Promise((decide) => {
      this.approval = { call, server, decide };
      this.#emit("save", "state", "change");
    });
    this.approval = null;
    signal.throwIfAborted();
    this.running = allowed ? call : null;
    this.#emit("save", "state", "change");
    Object.assign(call, allowed ? await run(call, signal) : { result: DECLINED, outcome: "declined" });
    this.running = null;
    this.#emit("save", "change");
  }

  #emit(...types) {
    for (const type of types) this.dispatchEvent(new Event(type));
  }
}

/** A failure is a result too: the model can try something else. */
async function run(call, signal) {
  try {
    const { content, is_error: failed, media: urls } = await callTool(call.name, call.arguments, signal);
    const media = urls?.map((url) => ({ name: call.name, url }));
    return { result: content, outcome: failed ? "failed" : "done", ...(media && { media }) };
  } catch (error) {
    return { result: signal.aborted ? INTERRUPTED : error.message, outcome: "failed" };
  }
}

function titleFor(content) {
  const characters = [
    ...content
      .trim()
      .slice(0, 10 * TITLE_LENGTH)
      .replace(/\s+/g, " "),
  ];
  return characters.slice(0, TITLE_LENGTH).join("") + (characters.length > TITLE_LENGTH ? "…" : "");
}
