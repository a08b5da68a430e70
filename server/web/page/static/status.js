// The Status view.

import { json } from "./api.js";
import { chart } from "./chart.js";
import { byId, el, facts, notify, progress, svg, update } from "./dom.js";
import { bytes, capital, count, duration, percent, plural, rate } from "./format.js";
import { loadProgress, metric, modelState, monitor } from "./monitor.js";

const CHECKS = {
  passed: "A short decode had the same bits as the same tokens read as a prompt.",
  failed: "Replies may differ with caching, batching and drafting on this device. The server's log says what to report.",
  skipped: "Run samebit verify to check this machine and model.",
};

const NO_MODELS = "There are no models. Put one in the server's --models-dir, or download one with samebit pull.";

export function startStatus() {
  monitor.addEventListener("change", () => byId("status").hidden || showStatus());
  byId("model-list").onclick = async ({ target }) => {
    const { action, model } = target.dataset;
    if (!action) return;
    await json(`models/${action}`, { body: JSON.stringify({ model }) }).catch((error) => notify(error.message));
  };
}

export function showStatus() {
  const series = (name) => monitor.history.filter((point) => point[name] !== null).map((point) => ({ at: point.at, value: point[name] }));
  update(byId("speed-chart"), chart({ title: "Generation", points: series("speed"), format: (value) => `${rate(value)} tok/s`, least: 10 }));
  update(byId("wait-chart"), chart({ title: "Time to first token", points: series("wait"), format: duration, least: 0.1, marks: true }));
  update(byId("model-list"), monitor.cards.length ? monitor.cards.map(modelRow) : el("li.muted", {}, monitor.router ? NO_MODELS : "No models are listed."));
  update(byId("requests"), requests());
  update(byId("engines"), monitor.loaded.filter((model) => model.engine && model.status !== "sleeping").map(engineCards));
  update(byId("version"), monitor.version && `samebit ${monitor.version}`);
}

function modelRow(listed) {
  const { id, meta, status, max_model_len: context } = listed;
  const state = modelState(listed);
  const loading = loadProgress(id);
  const action = ["unloaded", "failed"].includes(state) ? "load" : "unload";
  const button = { "data-action": action, "data-model": id, "aria-label": `${capital(action)} ${id}`, disabled: ["unloading", "unknown"].includes(state) };
  const size = meta?.n_params >= 1e9 ? `${rate(meta.n_params / 1e9)}B` : `${rate(meta?.n_params / 1e6)}M`;
  const about = [meta?.n_params && `${size} parameters`, meta?.size && bytes(meta.size), context && `context ${count(context)}`];
  return el(
    "li",
    {},
    el("div.about", {}, el("strong", {}, id), el("span.muted.small", {}, about.filter(Boolean).join(" · "))),
    el("span.state", { "data-state": state }, capital(state)),
    monitor.router && el("button", button, capital(action)),
    loading && progress(loading.label, loading.share),
    status?.error && el("p.error", {}, capital(status.error)),
  );
}

function requests() {
  const rows = monitor.loaded.flatMap(({ name, requests }) =>
    requests.map(({ seconds, prompt, cached, read, generated }) => {
      const doing = generated ? "Writing" : read ? `Reading, ${percent(read / prompt)}` : "Starting";
      return el("tr", {}, [name, doing, count(prompt), count(cached), count(generated), duration(seconds)].map((cell) => el("td", {}, cell)));
    }),
  );
  const head = el("tr", {}, ["Model", "State", "Prompt", "Cached", "Reply", "Time"].map((name) => el("th", { scope: "col" }, name)));
  const totals = `${count(metric("requests_running"))} running · ${count(metric("requests_waiting"))} waiting · ${count(metric("requests_total"))} ended`;
  return [
    rows.length ? el("div.scrolls", {}, el("table", {}, el("thead", {}, head), el("tbody", {}, rows))) : el("p.muted", {}, "None at the moment."),
    el("p.muted.small", {}, totals),
  ];
}

/** A bar in parts, with its legend. `parts` are [name, amount]. */
function shares(parts, format, rest = null) {
  const total = [...parts, ...(rest ? [rest] : [])].reduce((sum, [, amount]) => sum + amount, 0) || 1;
  let x = 0;
  const bars = parts.map(([, amount], index) => {
    const width = (amount / total) * 100;
    x += width;
    return svg("rect", { class: `part-${index % 8}`, x: x - width, width, height: 1 });
  });
  const legend = parts.map(([name, amount], index) => [el(`span.key.part-${index % 8}`, {}, name), format(amount)]);
  return [
    svg("svg", { class: "shares", viewBox: "0 0 100 1", preserveAspectRatio: "none", "aria-hidden": "true" }, bars),
    facts([...legend, rest && [el("span.key", {}, rest[0]), format(rest[1])]]),
  ];
}

function cacheCard(name) {
  const of = (what) => metric(what, name);
  const [used, cached, reused] = [of("kv_pages_used"), of("kv_pages_cached"), of("cached_tokens_total")];
  const onDisk = of("disk_cache_bytes");
  const asked = reused + of("prompt_tokens_total");
  return card(
    "Cache",
    shares([["In use", used], ["Kept for reuse", cached]], (pages) => plural(pages, "page"), ["Free", of("kv_pages") - used - cached]),
    facts([
      ["Prompt tokens reused", asked ? `${count(reused)} (${percent(reused / asked)})` : "0"],
      onDisk > 0 && ["Of those, from disk", count(of("disk_cache_tokens_total"))],
      ["State checkpoints", count(of("state_checkpoints"))],
      onDisk > 0 && ["On disk, for all models", bytes(onDisk)],
    ]),
  );
}

const card = (title, ...content) => el("div.card", {}, el("h2", {}, title), ...content);

function engineCards({ name, engine }) {
  const memory = Object.entries(engine.memory).filter(([, size]) => size > 0).map(([part, size]) => [capital(part.replaceAll("_", " ").replace(/^kv/, "KV")), size]);
  const { status, detail, remembered } = engine.self_check;
  const drafted = metric("draft_tokens_total", name);
  const accepted = drafted ? `, ${percent(metric("draft_accepted_tokens_total", name) / drafted)} accepted` : "";
  return el(
    "section",
    { "aria-label": name },
    el("h2.heading", {}, name),
    el(
      "div.cards",
      {},
      cacheCard(name),
      card("Memory plan", shares(memory, bytes), facts([["Total", bytes(memory.reduce((sum, [, size]) => sum + size, 0))]])),
      card(
        "Engine",
        facts([
          ["Device", engine.description],
          ["Context", plural(engine.context, "token")],
          ["Requests at once", count(engine.parallel)],
          ["Drafts", engine.draft + accepted],
          ["Restarts", count(metric("engine_restarts_total", name))],
          ["Fingerprint", el("code", {}, engine.fingerprint)],
        ]),
      ),
      card(
        "Start-up check",
        el("p.state", { "data-state": status }, capital(status) + (remembered ? ", at an earlier start" : "")),
        detail !== "" && el("p", {}, capital(detail).replace(/\.?$/, ".")),
        el("p.muted", {}, CHECKS[status]),
      ),
    ),
  );
}
