// Polls the server while the page is in view, and keeps what it last said. It loads and wakes no model.

import { call, json } from "./api.js";
import { currentKey } from "./key.js";

const INTERVAL = 1000;
const PATIENCE = 10_000;
export const HISTORY_SECONDS = 120;

export const monitor = Object.assign(new EventTarget(), {
  health: "connecting", // or as /health says, or "unreachable", or "locked"
  version: "",
  loaded: [], // from /page/status
  cards: [], // from /v1/models
  router: false, // whether models can be loaded and unloaded
  samples: [], // from /metrics
  history: [], // {at, speed, wait}; `wait` is null for a time with no first token
});

export const loadedModel = (name) => monitor.loaded.find((model) => model.name === name);

/** The sum of a metric's samples: all of them, or those that are not another model's. */
export function metric(name, model) {
  const chosen = monitor.samples.filter((each) => each.name === name && (!model || (each.model ?? model) === model));
  return chosen.reduce((sum, each) => sum + each.value, 0);
}

/** {label, share} while the model is on its way, or else null. */
export function loadProgress(name) {
  const model = loadedModel(name);
  const listed = monitor.cards.find((card) => card.id === name)?.status;
  const restarting = model?.status === "restarting";
  if (!restarting && model?.status !== "loading" && listed?.value !== "loading") return null;
  const { stage, done, total } = model?.progress ?? listed?.progress ?? {};
  const what = restarting ? "Restarting the engine" : "Loading the model";
  return { label: stage && stage !== "loading" ? `${what}: ${stage}` : what, share: total ? done / total : null };
}

/** "loaded", "unloaded", "failed", "unloading", "sleeping", "unknown", or how its engine is unwell. */
export function modelState({ id, status }) {
  if (monitor.health === "unreachable") return "unknown";
  if (status?.failed || status?.unloading) return status.failed ? "failed" : "unloading";
  const engine = loadedModel(id)?.status ?? "ok";
  return engine === "ok" ? (status?.value ?? "loaded") : engine;
}

function parseMetrics(text) {
  return [...text.matchAll(/^samebit_(\w+)(\{.*\})? (\S+)$/gm)].map(([, name, labels, value]) => {
    const model = labels?.match(/[{,]model="((?:[^"\\]|\\.)*)"/)?.[1].replace(/\\(.)/g, "$1");
    return { name, model, value: Number(value) };
  });
}

let before = null;
let refusedKey;

function extendHistory() {
  const now = {
    at: performance.now() / 1000,
    tokens: metric("generated_tokens_total"),
    waited: metric("first_token_seconds_sum"),
    waits: metric("first_token_seconds_count"),
  };
  // Counters fall when the server is restarted.
  if (before && now.tokens >= before.tokens) {
    const waits = now.waits - before.waits;
    const speed = (now.tokens - before.tokens) / (now.at - before.at);
    monitor.history.push({ at: now.at, speed, wait: waits > 0 ? (now.waited - before.waited) / waits : null });
  }
  monitor.history = monitor.history.filter((point) => point.at > now.at - HISTORY_SECONDS);
  before = now;
}

async function poll() {
  const options = () => ({ background: true, signal: AbortSignal.timeout(PATIENCE) });
  try {
    const status = await json("page/status", { background: true }); // this one may wait for the key
    // The list of models is refused until a lone model has first loaded.
    const { data: cards, router } = status.health === "loading" ? { data: status.models.map(({ name }) => ({ id: name })) } : await json("v1/models", options());
    const samples = parseMetrics(await (await call("metrics", options())).text());
    Object.assign(monitor, { health: status.health, version: status.version, loaded: status.models, cards, router, samples });
    extendHistory();
  } catch (error) {
    refusedKey = currentKey();
    Object.assign(monitor, { health: error.status === 401 ? "locked" : "unreachable", loaded: [] });
  }
  monitor.dispatchEvent(new Event("change"));
}

export async function watch() {
  const locked = monitor.health === "locked" && currentKey() === refusedKey; // each try is a line in the log
  if ((!document.hidden && !locked) || monitor.health === "connecting") await poll();
  setTimeout(watch, INTERVAL);
}
