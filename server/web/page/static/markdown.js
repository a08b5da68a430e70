// Shows a growing text as Markdown. The server renders it: each finished block once, and the open one again.

import { json } from "./api.js";
import { el, growText, nextFrame, patch, sleep } from "./dom.js";
import { copy } from "./transfer.js";

const LEAST_PAUSE = 50; // milliseconds between renderings
const HTML_PER_FRAME = 3000; // characters; a frame takes as long as it has new text to lay out
const RETRY = 3000;

// The only way for a string to become markup, and only the server's renderer feeds it. HTML is never stored.
const asItIs = { createHTML: (html) => html };
const policy = globalThis.trustedTypes?.createPolicy("markdown", asItIs) ?? asItIs;

function parse(html) {
  const template = el("template");
  template.innerHTML = policy.createHTML(html);
  return template.content;
}

export class MarkdownView {
  node = el("div.markdown", { dir: "auto", onclick: copyCode });
  #text = "";
  #final = false;
  #sent = 0; // characters of the text that the server has seen
  #rest = ""; // of those, the ones in the open block
  #settled = 0; // child nodes that belong to finished blocks
  #complete = false;
  #busy = false;

  /** Until it is rendered, which gives a message about its true height, and lets the browser find words in it. */
  showPlain(text) {
    if (text) patch(this.node, el("div", {}, el("p.plain", {}, text)), this.#settled);
  }

  /** `text` continues what was given before. */
  show(text, final) {
    if (this.#complete && text.length > this.#sent) this.#startAgain(); // another tab is writing it
    this.#text = text;
    this.#final = final;
    if (!this.#busy) this.#catchUp();
  }

  #startAgain() {
    this.#sent = this.#settled = 0;
    this.#complete = false;
  }

  get #behind() {
    return this.#sent < this.#text.length || (this.#final && !this.#complete && this.#text !== "");
  }

  async #catchUp() {
    if (!this.#behind) return;
    this.node.ariaBusy = this.#busy = true;
    while (this.#behind) {
      const started = performance.now();
      try {
        await this.#render();
        // A long open block is rendered less often, so that it never takes most of anyone's time.
        if (!this.#final) await sleep(Math.min(Math.max(LEAST_PAUSE, 2 * (performance.now() - started)), 1000));
      } catch (error) {
        this.showPlain(this.#rest + this.#text.slice(this.#sent));
        await sleep(RETRY);
        if (error.status || !this.node.isConnected) break; // refused, as a text past the limit is
      }
    }
    this.node.ariaBusy = this.#busy = false;
  }

  async #render() {
    const final = this.#final;
    const end = this.#text.length;
    const body = JSON.stringify({ text: this.#rest + this.#text.slice(this.#sent, end), final });
    const { finished, open, rest } = await json("page/markdown", { body, background: true });
    let batch = "";
    for (const html of finished) {
      batch += html;
      if (batch.length < HTML_PER_FRAME) continue;
      this.#put(batch, "");
      batch = "";
      await nextFrame();
    }
    this.#put(batch, open);
    this.#sent = end;
    this.#rest = rest;
    this.#complete = final;
  }

  #put(finished, open) {
    const nodes = parse(finished);
    const settled = this.#settled + nodes.childNodes.length;
    nodes.append(parse(open));
    patch(this.node, nodes, this.#settled);
    this.#settled = settled;
  }
}

async function copyCode({ target }) {
  if (!target.matches(".copy-code")) return;
  await copy(target.closest("figure").querySelector("code").textContent.replace(/\n$/, ""));
  growText(target.firstChild, "Copied");
  await sleep(1500);
  growText(target.firstChild, "Copy");
}
