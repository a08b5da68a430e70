// Puts the answer of /v1/explain into words.

import { el } from "./dom.js";
import { count, plural } from "./format.js";
import { KINDS } from "./record.js";

const CHANGES = {
  none: "One prompt continues the other's whole turn.",
  dropped_thinking: "The template dropped the earlier turn's thinking.",
  retokenised: "The same text was split into other tokens.",
  edited: "Their text is different.",
};

function cause({ cause, settings, history }, a, b) {
  const failedCheck = [a, b].some(({ data }) => data.self_check === "failed");
  const cutShort = [a, b].some(({ data }) => ["cancelled", "error"].includes(data.finish));
  return {
    fingerprint: "The weights, vision tower, cache types, arithmetic version, device or GPU compiler differ.",
    image: "The prompts hold different images, or the same one at different sizes.",
    prompt: `The prompts are not the same tokens. ${CHANGES[history?.change] ?? ""}`,
    sampling: `These settings differ: ${settings.join(", ")}.`,
    plan: failedCheck
      ? "This device failed its start-up check, so its bits follow the plan."
      : "Equal requests ran on other plans and got other bits. This is a bug: please report it with both records.",
    unknown: cutShort ? "One of them was stopped or failed." : "Nothing on record differs. Run samebit verify.",
  }[cause];
}

function tokenWords({ token }) {
  if (!token) return "The tokens are equal, and only their logprobs differ.";
  const side = (name, pick) => (pick ? `${name} has ${JSON.stringify(pick.text)}` : `${name} had ended`);
  const tie = token.near_tie ? " It was a near-tie." : "";
  return `At position ${count(token.position)}, ${side("A", token.a)} and ${side("B", token.b)}.${tie}`;
}

function route(record) {
  const used = Object.entries(record.countKinds()).filter(([, tokens]) => tokens > 0);
  return used.map(([kind, tokens]) => `${count(tokens)} ${KINDS[kind].toLowerCase()}`).join(" · ");
}

export function banner(tone, title, ...content) {
  return el("div.verdict", { role: "status", "data-tone": tone }, el("strong", {}, title), ...content);
}

export function verdict(found, a, b, goToParting) {
  if (found.identical) {
    const tokens = plural(a.logprobs.length, "token");
    const routes = el("p.muted.small", {}, `A: ${route(a)}`, el("br"), `B: ${route(b)}`);
    return banner("good", "The same bits", el("p", {}, `${tokens}, and every bit of their logprobs, are equal.`), routes);
  }
  const shared = found.position - a.promptLength;
  const title = found.cause === "prompt" || shared < 0 ? "They part in the prompt" : shared ? `They part after ${plural(shared, "token")}` : "They part at the first token";
  const jump = el("button", { onclick: goToParting }, "Show the place");
  return banner(found.cause === "plan" ? "bad" : "plain", title, el("p", {}, `${cause(found, a, b)} ${tokenWords(found)}`), jump);
}
