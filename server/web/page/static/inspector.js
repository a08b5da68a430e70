// One token's figures, and the plan behind it.

import { el, facts } from "./dom.js";
import { count, plural } from "./format.js";
import { KINDS } from "./record.js";

const hex = (number, digits) => number.toString(16).padStart(digits, "0");

function spelling(bytes) {
  try {
    return JSON.stringify(new TextDecoder("utf-8", { fatal: true }).decode(bytes));
  } catch {
    return [...bytes].map((byte) => `\\x${hex(byte, 2)}`).join(""); // part of a character
  }
}

function step(span) {
  const positions = span.end - span.start > 1 ? `${count(span.start)}–${count(span.end - 1)}` : count(span.start);
  return `${span.kind} of ${positions}`;
}

function kernels(plan) {
  const rows = plan.kernels.map(({ kernel, ...launch }) =>
    el("li", {}, el("code", {}, kernel), el("span.muted", {}, Object.entries(launch).map((pair) => pair.join(" ")).join(", "))),
  );
  return el("details", {}, el("summary", {}, `The plan's ${plural(rows.length, "kernel")}`), el("ul.kernels", {}, rows));
}

/** `plans` is the answer of /v1/plans, if it could be had. */
export function tokenDetails(record, position, plans) {
  if (position >= record.ids.length) return el("p.muted", {}, "This reply had ended.");
  const score = record.score(position);
  const kind = record.kind(position);
  const span = record.origin(position);
  const known = plans?.fingerprint === record.data.fingerprint ? plans.plans : [];
  const plan = known.find(({ role, bucket }) => role === "step" && bucket === span?.bucket);
  return [
    el("div.row.spread", {}, el("code.spelling", {}, spelling(record.bytes(position))), el("span.key", { "data-kind": kind }, KINDS[kind] ?? "Not computed")),
    facts([
      ["Position", `${count(position)}, token ${record.ids[position]}`],
      score && ["Probability", `${(score.probability * 100).toPrecision(3)}%`],
      score && ["Logprob", `${score.logprob.toPrecision(5)}, bits ${hex(score.bits, 8)}`],
      score?.gap != null && ["Best two logits", `${score.gap.toPrecision(3)} apart`],
      span && [record.span(position).kind === "cache" ? "First computed by" : "Computed by", step(span)],
      span?.drafted && ["Drafts", `${span.end - span.start - 1} of ${span.drafted.length} accepted${span.drafter ? ` (${span.drafter})` : ""}`],
      span && ["Plan", `bucket ${span.bucket}, step of ${plural(span.rows, "row")}`],
      span && ["Arithmetic", el("code", {}, span.arithmetic)],
    ]),
    plan && kernels(plan),
  ];
}
