// A record's tokens as coloured text, to pick from by pointer or arrow keys.

import { el, nextFrame } from "./dom.js";
import { plural } from "./format.js";

export const CHANCES = [
  [0.9, "90% and over"],
  [0.6, "60–90%"],
  [0.3, "30–60%"],
  [0.1, "10–30%"],
  [0, "Under 10%"],
];
const PROMPT_SHOWN = 200; // tokens, at first
const PROMPT_STEP = 2000;
const GROUP = 300; // tokens that are laid out together: up to the next line's end, or four times as many

export class TokenView {
  #nodes = new Map(); // by position
  #picked = null;
  #first;
  #earlier = el("button.quiet.small", { onclick: () => this.#showPromptFrom(this.#first - PROMPT_STEP) });
  #prompt = el("div.prompt-tokens");
  #reply = el("div.reply-tokens");

  /** `parting` is the position from which it differs from the record beside it, if it does. */
  constructor(record, label, parting, onpick) {
    Object.assign(this, { record, parting: parting ?? Infinity, onpick });
    this.node = el(
      "div.tokens",
      { tabindex: 0, role: "group", "aria-label": `${label}: tokens, to step through with the arrow keys` },
      el("h3", {}, `Prompt · ${plural(record.promptLength, "token")}`),
      this.#earlier,
      this.#prompt,
      el("h3", {}, `Reply · ${plural(record.ids.length - record.promptLength, "token")}`),
      this.#reply,
    );
    this.node.onclick = ({ target }) => target.dataset.position && onpick(Number(target.dataset.position));
    this.node.addEventListener("keydown", (event) => this.#step(event));
    this.#first = record.promptLength;
    this.#showPromptFrom(Math.min(record.promptLength - PROMPT_SHOWN, this.parting - 20));
    this.#fill(this.#reply, record.promptLength, record.ids.length);
  }

  #showPromptFrom(position) {
    const part = el("div");
    const start = Math.max(position, 0);
    this.#prompt.prepend(part);
    this.#fill(part, start, this.#first);
    this.#first = start;
    this.#earlier.hidden = start === 0;
    this.#earlier.textContent = `Show more of the ${plural(start, "token")} before`;
  }

  async #fill(target, start, end) {
    const decoder = new TextDecoder("utf-8", { ignoreBOM: true }); // a character may span tokens
    let group = el("div.group");
    const append = () => {
      target.append(group);
      if (group.querySelector(".picked")) this.reveal(this.#picked);
    };
    for (let position = start; position < end; position++) {
      const text = decoder.decode(this.record.bytes(position), { stream: true });
      group.append(this.#token(position, text));
      if (group.childElementCount < (text.endsWith("\n") ? GROUP : 4 * GROUP)) continue;
      append();
      group = el("div.group");
      await nextFrame();
      if (!this.node.isConnected) return;
    }
    append();
  }

  #token(position, text) {
    const score = this.record.score(position);
    const node = el("span", { "data-position": position, "data-kind": this.record.kind(position) }, text.replaceAll("\n", "↵\n"));
    if (score) node.dataset.chance = CHANCES.findIndex(([least]) => score.probability >= least);
    if (position === this.parting) node.classList.add("parting");
    if (position === this.#picked) node.classList.add("picked");
    this.#nodes.set(position, node);
    return node;
  }

  mark(position) {
    this.#nodes.get(this.#picked)?.classList.remove("picked");
    this.#picked = position;
    this.#nodes.get(position)?.classList.add("picked");
  }

  /** Within its own box, leaving the page where it is. A token that is yet to be laid out is revealed then. */
  reveal(position) {
    const token = this.#nodes.get(position)?.getBoundingClientRect();
    const box = this.node.getBoundingClientRect();
    if (token && (token.top < box.top || token.bottom > box.bottom)) this.node.scrollTop += token.top - box.top - box.height / 2;
  }

  #step(event) {
    const last = this.record.ids.length - 1;
    const from = this.#picked ?? this.record.promptLength;
    const to = { ArrowLeft: from - 1, ArrowRight: from + 1, Home: this.#first, End: last }[event.key];
    if (to === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.onpick(Math.max(this.#first, Math.min(to, last)));
  }
}
