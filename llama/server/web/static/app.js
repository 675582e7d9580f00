// Puts the page together. The address's fragment names the conversation that shows.

import { describeServer, listTools } from "./api.js";
import { Composer } from "./composer.js";
import { byId } from "./dom.js";
import { Library } from "./library.js";
import { setKindsTaken } from "./media-kinds.js";
import { count, warn, withdraw } from "./notices.js";
import { applyTheme, editSettings, showDefaults } from "./settings.js";
import { Sidebar } from "./sidebar.js";
import { focusDraft, isComposing } from "./text-field.js";
import { Transcript } from "./transcript.js";

const library = new Library();
const sidebar = new Sidebar(library);
const transcript = new Transcript();
const composer = new Composer(transcript);
let blank = library.create(); // Kept until it is used, and with it its draft.
let current = null;
let addressed = null; // The id that the address was last given.

function show(conversation) {
  withdraw("import");
  if (conversation !== current) {
    current = conversation;
    addressed = null;
    transcript.show(current);
    composer.show(current);
    current.addEventListener("state", onState);
  }
  refresh();
}

function showBlank() {
  if (blank.messages.length || !library.has(blank)) blank = library.create();
  show(blank);
}

async function followAddress() {
  const { hash } = location;
  const conversation = hash && (await library.open(hash.slice(1)));
  if (hash !== location.hash) return;
  if (conversation) show(conversation);
  else showBlank();
  focusDraft();
}

function startNew() {
  if (location.hash) history.pushState(null, "", location.pathname + location.search);
  showBlank();
  sidebar.close();
  focusDraft();
}

async function refresh() {
  if (!library.has(current)) return startNew(); // It was deleted.
  // A conversation gets an address with its first message, and another if it becomes a copy.
  if (current.messages.length && current.id !== addressed)
    history.replaceState(null, "", `#${(addressed = current.id)}`);
  const summaries = await library.list();
  sidebar.show(summaries, current.id);
  const title = summaries.find(({ id }) => id === current.id)?.title;
  document.title = title ? `${title} – llama` : "llama";
}

async function describe() {
  try {
    const [{ model, contextSize, kinds, defaults }, { tools }] = await Promise.all([describeServer(), listTools()]);
    byId("model").textContent = byId("model").title = model;
    const facts = [
      contextSize && `${count(contextSize, "token")} of context`,
      tools.length && count(tools.length, "tool"),
    ];
    byId("facts").textContent = facts.filter(Boolean).join(" · ");
    setKindsTaken(kinds);
    showDefaults(defaults);
    byId("tools-setting").hidden = !tools.length;
    withdraw("server");
  } catch (error) {
    warn(error.message, "server");
  }
}

function onState({ target: { busy, problem } }) {
  if (busy) withdraw("import");
  else if (!problem) describe(); // The server may be back, or have been restarted with another model.
}

function onKey(event) {
  if (isComposing(event) || document.querySelector("dialog[open]")) return;
  if (event.key === "Escape") {
    if (sidebar.isOpen) return sidebar.close();
    if (current.approval) focusDraft();
    current.stop();
  } else if (event.key.toLowerCase() === "o" && event.shiftKey && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    startNew();
  }
}

byId("new").onclick = byId("start-over").onclick = startNew;
byId("open-settings").onclick = editSettings;
addEventListener("keydown", onKey);
addEventListener("hashchange", followAddress);
addEventListener("storage", applyTheme);
addEventListener("beforeunload", (event) => {
  if (library.atRisk) event.preventDefault();
});
library.addEventListener("change", refresh);

applyTheme();
show(blank);
followAddress();
describe();
