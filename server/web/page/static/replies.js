// The replies that are being written, at most one in each conversation. They go on while another view is shown.

import { complete } from "./completion.js";
import { addMessage } from "./conversation.js";
import { sleep } from "./dom.js";
import { loadedModel, monitor } from "./monitor.js";
import { save, store } from "./store.js";

const SAVE_INTERVAL = 1000;
const runs = new Map();

/** Sends "text" as a reply grows, and "end", each with the reply as its detail. */
export const replies = new EventTarget();

/** {reply, reading, stop} or undefined. */
export const runIn = (conversation) => runs.get(conversation.id);

const randomSeed = () => String(crypto.getRandomValues(new Uint32Array(1))[0]);

export function startReply(conversation, parent) {
  const settings = { ...conversation.settings };
  settings.seed ??= loadedModel(settings.model)?.defaults.seed ?? randomSeed();
  const reply = addMessage(conversation, parent, { role: "assistant", content: "", reasoning: "", settings });
  const stopper = new AbortController();
  const run = { reply, reading: null, stop: () => stopper.abort() };
  runs.set(conversation.id, run);
  write(conversation, run, stopper.signal);
}

async function write(conversation, run, signal) {
  const { reply } = run;
  const tell = (what) => replies.dispatchEvent(new CustomEvent(what, { detail: reply }));
  const keep = () => store.conversations.has(conversation.id) && save(conversation); // unless it was deleted
  const saver = setInterval(keep, SAVE_INTERVAL);
  const changed = (reading) => {
    run.reading = reading;
    tell("text");
  };
  try {
    // A lone model refuses requests until it has first loaded.
    while (["connecting", "loading"].includes(monitor.health) && !signal.aborted) await sleep(100);
    await complete(conversation, reply, { signal, changed });
  } catch (error) {
    Object.assign(reply, signal.aborted ? { finish: "stopped" } : { finish: "error", error: error.message });
  }
  clearInterval(saver);
  await keep();
  runs.delete(conversation.id);
  tell("end");
}

store.addEventListener("change", ({ detail: id }) => store.conversations.has(id) || runs.get(id)?.stop());
