// A small chart of the last minutes.

import { el, svg } from "./dom.js";
import { HISTORY_SECONDS } from "./monitor.js";

/** The least of 1, 2, 5, 10 and so on that is no less than the value. */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5, 10].map((step) => step * unit).find((top) => top >= value);
}

/** `points` are {at, value}, oldest first. They are joined by a line, or stand alone as `marks`. */
export function chart({ title, points, format, least, marks = false }) {
  const now = performance.now() / 1000;
  const top = roundUp(Math.max(least, ...points.map(({ value }) => value)));
  const places = points.map(({ at, value }) => [(100 - ((now - at) / HISTORY_SECONDS) * 100).toFixed(2), (100 - (value / top) * 100).toFixed(2)]);
  const line = marks ? places.map(([x, y]) => `M${x} 100V${y}`).join("") : places.map(([x, y], index) => `${index ? "L" : "M"}${x} ${y}`).join("");
  const area = !marks && places.length > 0 && svg("path", { class: "area", d: `${line}V100H${places[0][0]}z` });
  const latest = points.length ? format(points.at(-1).value) : "–";
  const drawing = svg(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `${title}, over two minutes` },
    svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }),
    area,
    svg("path", { class: marks ? "marks" : "line", d: line }),
  );
  return [
    el("div.row.spread", {}, el("h2", {}, title), el("strong.figure", {}, latest)),
    el("div.chart", {}, el("span.muted.small", {}, format(top)), drawing),
    el("div.row.spread.muted.small", {}, el("span", {}, "2 minutes ago"), el("span", {}, "now")),
  ];
}
