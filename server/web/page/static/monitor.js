// Polls the server while the page is in view, and keeps what it last said. It loads and wakes no model.

import { call, json } from "./api.js";

const INTERVAL = 1000;
const PATIENCE = 10_000;
export const HISTORY_SECONDS = 120;

export const monitor = Object.assign(new EventTarget(), {
  health: "connecting", // or as /health says, or "unreachable", or "locked"
  version: "",
  loaded: [], // from /page/status
  cards: [], // from /v1/models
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
  const card = monitor.cards.find((each) => each.id === name);
  const words = (what, stage) => (stage ? `${what}: ${stage}` : what);
  if (model?.status === "loading" || model?.status === "restarting") {
    const { stage, done, total } = model.progress ?? {};
    const what = model.status === "loading" ? "Loading the model" : "Restarting the engine";
    return { label: words(what, stage), share: total ? done / total : null };
  }
  if (card?.status?.value !== "loading") return null;
  return { label: words("Loading the model", card.status.progress?.current), share: card.status.progress?.value ?? null };
}

function parseMetrics(text) {
  return [...text.matchAll(/^samebit_(\w+)(\{.*\})? (\S+)$/gm)].map(([, name, labels, value]) => {
    const model = labels?.match(/[{,]model="((?:[^"\\]|\\.)*)"/)?.[1].replace(/\\(.)/g, "$1");
    return { name, model, value: Number(value) };
  });
}

let before = null;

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
    const cards = status.health === "loading" ? status.models.map(({ name }) => ({ id: name })) : (await json("v1/models", options())).data;
    const samples = parseMetrics(await (await call("metrics", options())).text());
    Object.assign(monitor, { health: status.health, version: status.version, loaded: status.models, cards, samples });
    extendHistory();
  } catch (error) {
    Object.assign(monitor, { health: error.status === 401 ? "locked" : "unreachable", loaded: [] });
  }
  monitor.dispatchEvent(new Event("change"));
}

export async function watch() {
  if (!document.hidden || monitor.health === "connecting") await poll();
  setTimeout(watch, INTERVAL);
}
