// Messages as the page keeps them, and as the API has them. docs/web-chat.md lists the fields.

import { kindOf } from "./media.js";

export const newReply = () => ({ role: "assistant", content: "", reasoning: "", calls: [], finish: "unfinished" });

export const isEmpty = (reply) => !reply.content && !reply.reasoning && !reply.calls.length;

export const isPlaceholder = (message) => message.finish === "unfinished" && isEmpty(message);

export const hasResult = (call) => call.result !== undefined;

/** Adds a chunk of a stream to the reply. */
export function absorb(reply, { choices, usage, timings }) {
  const { delta, finish_reason: finish } = choices?.[0] ?? {};
  reply.content += delta?.content ?? "";
  reply.reasoning += delta?.reasoning_content ?? "";
  for (const { index, id, function: piece } of delta?.tool_calls ?? []) {
    const call = (reply.calls[index] ??= { id, name: "", arguments: "" });
    call.name += piece?.name ?? "";
    call.arguments += piece?.arguments ?? "";
  }
  if (finish) reply.finish = finish;
  if (usage) Object.assign(reply, { prompt_tokens: usage.prompt_tokens, tokens: usage.completion_tokens });
  if (timings?.predicted_per_second) reply.tokens_per_second = timings.predicted_per_second;
}

export function toApi(messages, system) {
  const sent = system?.trim() ? [{ role: "system", content: system }] : [];
  for (const message of messages) {
    if (message.role === "assistant") sent.push(...replyToApi(message));
    // A message that got no reply joins the next, because many templates insist that the roles take turns.
    else if (sent.at(-1)?.role === "user") sent.at(-1).content = joined(sent.at(-1).content, contentOf(message));
    else sent.push({ role: "user", content: contentOf(message) });
  }
  return sent;
}

function toPart(attachment) {
  const { url } = attachment;
  if (kindOf(attachment) === "image") return { type: "image_url", image_url: { url } };
  const format = url.startsWith("data:audio/mpeg;") ? "mp3" : "wav";
  return { type: "input_audio", input_audio: { data: url.slice(url.indexOf(",") + 1), format } };
}

const asParts = (content) => (Array.isArray(content) ? content : content ? [{ type: "text", text: content }] : []);

/** Attachments come before the text, as in most models' training. */
const contentOf = ({ content, media }) => (media?.length ? [...media.map(toPart), ...asParts(content)] : content);

const joined = (...contents) => (contents.some(Array.isArray) ? contents.flatMap(asParts) : contents.join("\n\n"));

function replyToApi({ content, reasoning, calls }) {
  const answered = calls.filter(hasResult);
  if (!content && !answered.length) return [];
  const reply = { role: "assistant", content };
  if (reasoning) reply.reasoning_content = reasoning;
  if (answered.length) {
    reply.tool_calls = answered.map(({ id, name, arguments: json }) => ({
      id,
      type: "function",
      function: { name, arguments: json },
    }));
  }
  const report = ({ id, result: content, media }) => ({
    role: "tool",
    tool_call_id: id,
    content: contentOf({ content, media }),
  });
  return [reply, ...answered.map(report)];
}
