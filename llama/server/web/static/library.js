// All conversations: keeps those that this tab has open in step with the database, and with other tabs.

import { Conversation, newId } from "./conversation.js";
import * as database from "./database.js";
import { notify, warn, withdraw } from "./notices.js";

export function storageProblem(error) {
  return error?.name === "QuotaExceededError"
    ? "The browser's storage is full."
    : `The browser's storage failed (${error?.message}).`;
}

/** Sends "change" when the list may have changed. */
export class Library extends EventTarget {
  #open = new Set();
  #unsaved = new Set();
  #lastChange = new WeakMap();
  #queue = Promise.resolve();
  #tabs = new BroadcastChannel("llama-chat");

  constructor() {
    super();
    this.#tabs.onmessage = ({ data: id }) => this.#inTurn(() => this.#catchUp(id));
  }

  /** Whether closing the tab would lose anything. */
  get atRisk() {
    return this.#unsaved.size > 0 || [...this.#open].some((conversation) => conversation.busy);
  }

  has(conversation) {
    return this.#open.has(conversation);
  }

  /** It is listed from its first message on. */
  create() {
    return this.#watch(new Conversation());
  }

  async open(id) {
    const stored = this.#find(id) ? null : await database.read(id).catch(() => null);
    return this.#find(id) ?? (stored && this.#watch(new Conversation(stored)));
  }

  /** Summaries, the newest first. */
  async list() {
    const stored = await database.list().catch(() => []);
    const byId = new Map([...stored, ...this.#unsaved].map(({ id, title, updated }) => [id, { id, title, updated }]));
    return [...byId.values()].sort((a, b) => b.updated - a.updated);
  }

  async read(id) {
    return this.#find(id)?.record ?? database.read(id);
  }

  /** Returns how many were new. One that is here already, with the same title and messages, is left out. */
  async add(conversations) {
    const fresh = [];
    const summaries = await this.list();
    for (const conversation of conversations) {
      const twins = summaries.filter(
        ({ title, updated }) => title === conversation.title && updated === conversation.updated,
      );
      const known = await Promise.all(twins.map(({ id }) => this.read(id)));
      if (!known.some((twin) => sameMessages(twin, conversation))) fresh.push({ ...conversation, id: newId() });
    }
    await database.add(fresh);
    this.#publish(null);
    return fresh.length;
  }

  rename(id, title) {
    return this.#inTurn(async () => {
      const conversation = this.#find(id);
      if (conversation) conversation.title = title;
      await database.rename(id, title).finally(() => this.#publish(id));
    });
  }

  remove(id) {
    const conversation = this.#find(id);
    this.#open.delete(conversation);
    this.#unsaved.delete(conversation);
    conversation?.stop();
    return this.#inTurn(async () => {
      await database.remove(id).finally(() => this.#publish(id));
      for (const waiting of [...this.#unsaved]) await this.#store(waiting); // There may be room now.
    });
  }

  #find(id) {
    return [...this.#open].find((conversation) => conversation.id === id);
  }

  #watch(conversation) {
    this.#open.add(conversation);
    conversation.addEventListener("save", (change) => {
      if (!this.has(conversation)) return;
      conversation.updated = Date.now();
      this.#lastChange.set(conversation, change);
      this.#unsaved.add(conversation);
      this.#inTurn(() => this.#store(conversation));
    });
    return conversation;
  }

  /** One at a time, or this tab's own writes would look like another's. */
  #inTurn(work) {
    return (this.#queue = this.#queue.then(work).catch((error) => warn(storageProblem(error), "storage")));
  }

  async #store(conversation) {
    if (!this.has(conversation)) return;
    const change = this.#lastChange.get(conversation);
    try {
      while (!(await database.write(conversation.record))) {
        Object.assign(conversation, { id: newId(), title: `${conversation.title} (copy)`, revision: 0 });
        notify(`Another tab changed this conversation too. This tab's version is now “${conversation.title}”.`, "copy");
      }
      conversation.revision++;
      if (change === this.#lastChange.get(conversation)) this.#unsaved.delete(conversation);
      if (!this.#unsaved.size) withdraw("storage");
    } catch (error) {
      this.#unsaved.add(conversation);
      warn(
        `${storageProblem(error)} “${conversation.title}” is not saved: export it, or delete others to make room.`,
        "storage",
      );
    }
    this.#publish(conversation.id);
  }

  async #catchUp(id) {
    const conversation = this.#find(id);
    const stored = conversation && (await database.read(id));
    if (conversation && !conversation.busy && !this.#unsaved.has(conversation)) {
      if (stored) conversation.adopt(stored);
      else this.#open.delete(conversation);
    }
    this.dispatchEvent(new Event("change"));
  }

  #publish(id) {
    this.#tabs.postMessage(id);
    this.dispatchEvent(new Event("change"));
  }
}

function sameMessages(a, b) {
  const gist = ({ messages }) => JSON.stringify(messages.map(({ role, content, media }) => [role, content, media]));
  return gist(a) === gist(b);
}
