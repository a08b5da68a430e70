// Line drawings on a grid of 20.

import { el, svg } from "./dom.js";

const PATHS = {
  close: "M5 5l10 10M15 5L5 15",
  contrast: "M10 3a7 7 0 100 14 7 7 0 000-14v14M10 7h6M10 10h7M10 13h6",
  copy: "M7 7h10v10H7zM13 4V3H3v10h1",
  done: "M4 10.5l4 4 8-9",
  down: "M10 4v12M5 11l5 5 5-5",
  download: "M10 3v10M6 9l4 4 4-4M4 17h12",
  edit: "M3 17l1-4L14 3l3 3L7 16zM12 5l3 3",
  image: "M3 4h14v12H3zM3 14l4.5-4.5L12 14l2-2 3 3M13 7.5h.25",
  key: "M9.5 10a3.25 3.25 0 10-6.5 0 3.25 3.25 0 006.5 0H17v3M14 10v2.5",
  left: "M12 5l-5 5 5 5",
  menu: "M3 5h14M3 10h14M3 15h14",
  more: "M4.5 10h.5M9.75 10h.5M15 10h.5",
  plus: "M10 4v12M4 10h12",
  redo: "M16.5 11A6.5 6.5 0 1115 5.8L16.5 7.5M17 3.5V8h-4.5",
  right: "M8 5l5 5-5 5",
  sliders: "M3 6h14M3 14h14M7 3.5v5M13 11.5v5",
  stop: "M6 6h8v8H6z",
  up: "M10 16V4M5 9l5-5 5 5",
  upload: "M10 13V3M6 7l4-4 4 4M4 17h12",
};

export const icon = (name) => svg("svg", { class: "glyph", viewBox: "0 0 20 20", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));

export function iconButton(name, label, onclick, disabled = false) {
  return el("button.quiet.icon", { type: "button", "aria-label": label, title: label, disabled, onclick }, icon(name));
}
