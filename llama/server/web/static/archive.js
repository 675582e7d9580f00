// The file that conversations are exported to and imported from. docs/web-chat.md describes it.

import { isMediaUrl } from "./media.js";

const FORMAT = "llama-chat";
const TEXT_VERSION = 1;
const MEDIA_VERSION = 2; // A page that knows only the first must refuse the file, and not drop its attachments.
const MAX_MEGABYTES = 500; // An import is read as one string, and Chromium's end at 512 MiB.

const hasMedia = ({ media, calls }) => media?.length || calls?.some(hasMedia);

/** Fails if the file would be too large to import. */
export function toArchive(conversations) {
  const entries = conversations.map(({ title, updated, messages }) => ({
    title,
    updated: new Date(updated),
    messages,
  }));
  const version = entries.some(({ messages }) => messages.some(hasMedia)) ? MEDIA_VERSION : TEXT_VERSION;
  try {
    const json = JSON.stringify({ format: FORMAT, version, conversations: entries }, null, 2);
    const file = new Blob([json, "\n"], { type: "application/json" });
    if (file.size <= MAX_MEGABYTES * 1e6) return file;
  } catch {
    // It is longer than a string can be.
  }
  throw new Error(`the file would be larger than ${MAX_MEGABYTES} MB`);
}

/** Resolves to the conversations in a file, or fails with the first thing that is wrong with it. */
export async function fromArchive(file) {
  if (file.size > MAX_MEGABYTES * 1e6) throw new Error(`it is larger than ${MAX_MEGABYTES} MB`);
  const archive = parse(await file.arrayBuffer());
  if (archive?.format !== FORMAT) throw new Error("it is not a file of exported conversations");
  if (![TEXT_VERSION, MEDIA_VERSION].includes(archive.version)) {
    const version = JSON.stringify(archive.version);
    throw new Error(`it has format version ${version}, and this chat reads ${TEXT_VERSION} and ${MEDIA_VERSION}`);
  }
  return listOf(conversation)(archive.conversations, "conversations");
}

function parse(bytes) {
  try {
    return JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(bytes));
  } catch {
    throw new Error("it is not JSON in UTF-8");
  }
}

// A reader takes a value and its path in the file, and returns what to keep of it.

function checked(test, expected) {
  return (value, path) => {
    if (!test(value)) throw new Error(`${path} must be ${expected}`);
    return value;
  };
}

const text = checked((value) => typeof value === "string", "text");
const number = checked(Number.isFinite, "a number");
const list = checked(Array.isArray, "a list");
const object = checked((value) => value instanceof Object, "an object");
const date = checked((value) => /^\d{4}-\d\d-\d\d/.test(value) && !isNaN(Date.parse(value)), "an ISO 8601 date");

const oneOf = (...choices) =>
  checked((value) => choices.includes(value), choices.map((choice) => `"${choice}"`).join(" or "));
const optional = (read, fallback) => (value, path) => ((value ??= fallback) === undefined ? value : read(value, path));
const listOf = (read) => (value, path) => list(value, path).map((item, i) => read(item, `${path}[${i}]`));

function record(readers) {
  return (value, path) => {
    object(value, path);
    const entries = Object.entries(readers).map(([name, read]) => [name, read(value[name], `${path}.${name}`)]);
    return Object.fromEntries(entries.filter(([, kept]) => kept !== undefined));
  };
}

const media = optional(listOf(record({ name: text, url: checked(isMediaUrl, "the data URL of an image or audio") })));
const call = record({
  id: text,
  name: text,
  arguments: text,
  result: optional(text),
  outcome: optional(oneOf("done", "failed", "declined")),
  media,
});
const question = record({ role: oneOf("user", "assistant"), content: text, media });
const reply = record({
  role: text,
  content: text,
  reasoning: optional(text, ""),
  calls: optional(listOf(call), []),
  finish: optional(text, "stop"),
  prompt_tokens: optional(number),
  tokens: optional(number),
  tokens_per_second: optional(number),
});
const conversation = record({
  title: text,
  updated: (value, path) => Date.parse(date(value, path)),
  messages: listOf((value, path) => (value?.role === "assistant" ? reply : question)(value, path)),
});
