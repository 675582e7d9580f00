// Talks to the server. Addresses are relative, so the page works behind a path prefix. Errors are fit to show.

import { askForKey, currentKey } from "./key.js";

const UNREACHABLE = "The server cannot be reached. Check that it is still running.";
const BROKEN_OFF = "The connection to the server was lost before the reply was complete.";

export class ContextFullError extends Error {
  constructor(said) {
    super(
      `This conversation no longer fits in the model's context: ${said}. Shorten a message, start a new conversation, or restart the server with a larger context.`,
    );
  }
}

function explain(error, status) {
  const said = typeof error?.message === "string" ? error.message : `HTTP status ${status}`;
  if (error?.code === "context_length_exceeded") return new ContextFullError(said);
  let text = `The server answered with an error: ${said}`;
  if (status === 401) text = "The server needs an API key.";
  else if (status === 413) text = `This conversation is too large to send: ${said}. Remove an attachment, or start a new one.`;
  else if (status === 429) text = "The server is busy. Try again in a moment.";
  else if (status === 502 || status === 504) text = `The server cannot be reached: ${said}. Check that it is still running.`;
  return new Error(text);
}

/** A POST if there is a `body`, which is JSON text. */
async function request(path, body, signal) {
  for (;;) {
    const key = currentKey();
    const headers = {
      ...(body && { "Content-Type": "application/json" }),
      ...(key && { Authorization: `Bearer ${key}` }),
    };
    const response = await fetch(path, { method: body ? "POST" : "GET", headers, body, signal }).catch(() => {
      throw new Error(UNREACHABLE);
    });
    if (response.ok) return response;
    if (response.status === 401 && (key !== currentKey() || (await askForKey()))) continue;
    const answer = await response.json().catch(() => null);
    throw explain(answer?.error, response.status);
  }
}

const get = async (path, signal) => (await request(path, undefined, signal)).json();

/** The model's name, the size of its context, the kinds of media that it takes, and the default of each sampling setting. */
export async function describeServer() {
  const [models, props] = await Promise.all([get("v1/models"), get("props")]);
  const { n_ctx: contextSize, params: defaults = {} } = props.default_generation_settings ?? {};
  const kinds = [props.modalities?.vision && "image", props.modalities?.audio && "audio"].filter(Boolean);
  return { model: models.data[0].id, contextSize, kinds, defaults };
}

export async function listTools(signal) {
  const { tools, max_rounds: maxRounds } = await get("mcp/tools", signal);
  return { tools, maxRounds };
}

/** `json` goes as the user saw it: parsing it here would round long integers. */
export async function callTool(name, json, signal) {
  JSON.parse(json); // Anything but one whole value could add fields of its own to the body.
  return (await request("mcp/call", `{"name":${JSON.stringify(name)},"arguments":${json}}`, signal)).json();
}

/** Yields the chunks of a reply. */
export async function* streamChat(fields, signal) {
  const body = JSON.stringify({ ...fields, stream: true, stream_options: { include_usage: true } });
  for await (const line of linesOf(await request("v1/chat/completions", body, signal))) {
    if (!line.startsWith("data:")) continue;
    const data = line.slice("data:".length).trim();
    if (data === "[DONE]") return;
    const chunk = JSON.parse(data);
    if (chunk.error) throw explain(chunk.error);
    yield chunk;
  }
  throw new Error(BROKEN_OFF);
}

async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let partial = ""; ;) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const lines = (partial + value).split("\n");
    partial = lines.pop();
    yield* lines;
  }
}
