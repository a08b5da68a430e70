// Calls to the server. Paths are relative, so that the page also works under a proxy's prefix.

import { nextTask } from "./dom.js";
import { capital } from "./format.js";
import { askForKey, currentKey } from "./key.js";

const LONGEST_TASK = 10; // milliseconds of reading events before the browser gets a turn

export class ServerError extends Error {
  /** A status of 0 is no answer at all. */
  constructor(message, status = 0) {
    super(capital(message));
    this.status = status;
  }
}

/** `body` is JSON text. A call in the `background` is not the reader's own act. */
export async function call(path, { body, signal, background = false } = {}) {
  for (;;) {
    const key = currentKey();
    const headers = body ? { "Content-Type": "application/json" } : {};
    if (key) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}`;
    const response = await fetch(path, { method: body ? "POST" : "GET", headers, body, signal, cache: "no-store" }).catch(() => {
      throw new ServerError("The server cannot be reached.");
    });
    if (response.ok) return response;
    const answer = await response.json().catch(() => null);
    if (response.status === 401 && (key !== currentKey() || (await askForKey(background)))) continue;
    throw new ServerError(answer?.error?.message ?? `The server answered with status ${response.status}.`, response.status);
  }
}

export async function json(path, options) {
  const response = await call(path, options);
  const answer = await response.json();
  // A call that waits for a model to load has sent its 200 before it can know.
  if (answer.error) throw new ServerError(answer.error.message, 500);
  return answer;
}

/** The data of each server-sent event. A stream that ends without its [DONE] is an error. */
export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  let rested = performance.now();
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new ServerError("The connection was lost before the reply ended.");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) {
      if (!line.startsWith("data:")) continue;
      if (line.slice(5).trim() === "[DONE]") return;
      const event = JSON.parse(line.slice(5));
      if (event.error) throw new ServerError(event.error.message, 500);
      yield event;
      if (performance.now() - rested > LONGEST_TASK) {
        await nextTask();
        rested = performance.now();
      }
    }
  }
}
