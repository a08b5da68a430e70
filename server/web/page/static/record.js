// Reads a plan record: what each position spells, how it was computed, and how likely it was.

import { call } from "./api.js";

export const KINDS = { cache: "Cache", disk: "Disk cache", prefill: "Prefill", decode: "Decode", draft: "Verified draft" };

export async function fetchRecord(response) {
  const text = await (await call(`v1/plans/${encodeURIComponent(response)}`)).text();
  return new PlanRecord(text);
}

function covering(spans, position) {
  let [low, high] = [0, spans.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (spans[middle].end <= position) low = middle + 1;
    else high = middle;
  }
  return spans[low]?.start <= position ? spans[low] : undefined;
}

class PlanRecord {
  #pieces = new Map();

  /** `text` is kept for saving, since a 64-bit seed does not survive JavaScript's numbers. */
  constructor(text) {
    this.text = text;
    this.data = JSON.parse(text);
    if (this.data.error) throw new Error(this.data.error.message);
    this.ids = this.data.prompt_ids.concat(this.data.output_ids);
    this.promptLength = this.data.prompt_ids.length;
    this.logprobs = new Float32Array(Uint32Array.from(this.data.logprob_bits).buffer);
  }

  bytes(position) {
    const id = this.ids[position];
    if (!this.#pieces.has(id)) this.#pieces.set(id, Uint8Array.from(atob(this.data.pieces[id] ?? ""), (letter) => letter.charCodeAt(0)));
    return this.#pieces.get(id);
  }

  /** The span that read a prompt's token, or whose logits gave a reply's: that of the position before. */
  span(position) {
    return covering(this.data.spans, position < this.promptLength ? position : position - 1);
  }

  /** For a cached position, the span that first computed it. */
  origin(position) {
    const span = this.span(position);
    return span?.kind === "cache" ? covering(span.computed_by ?? [], position) : span;
  }

  /** A verifying step also gives one token of its own, after the drafts that it accepts. */
  kind(position) {
    const span = this.span(position);
    if (span?.from_disk && position >= span.end - span.from_disk) return "disk";
    if (span?.kind !== "verify") return span?.kind;
    return span.drafted?.[position - 1 - span.start] === this.ids[position] ? "draft" : "decode";
  }

  /** Undefined in the prompt. */
  score(position) {
    const index = position - this.promptLength;
    if (index < 0) return undefined;
    const logprob = this.logprobs[index];
    return { logprob, probability: Math.exp(logprob), bits: this.data.logprob_bits[index], gap: this.data.gaps[index] };
  }

  countKinds() {
    const counts = Object.fromEntries(Object.keys(KINDS).map((kind) => [kind, 0]));
    for (let position = 0; position < this.ids.length; position++) {
      const kind = this.kind(position);
      if (kind) counts[kind]++;
    }
    return counts;
  }
}
