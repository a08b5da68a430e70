// The Bits view: how a reply's tokens were computed, alone or beside another reply or a cold run of its own.

import { json } from "./api.js";
import { complete, promptProgress } from "./completion.js";
import { gist, pathTo, siblings } from "./conversation.js";
import { byId, el, progress, setChildren, update } from "./dom.js";
import { count } from "./format.js";
import { iconButton } from "./icons.js";
import { tokenDetails } from "./inspector.js";
import { KINDS, fetchRecord } from "./record.js";
import { store } from "./store.js";
import { CHANCES, TokenView } from "./tokens.js";
import { download } from "./transfer.js";
import { banner, verdict } from "./verdict.js";

const MOST_OFFERED = 500; // replies in a list
const sheet = byId("bits");
let work = new AbortController(); // what the view is waiting for

const hasRecord = (message) => message.response && message.timings && message.finish;

function startWork() {
  work.abort();
  work = new AbortController();
  return work.signal;
}

/** With no message named, the last reply of the conversation. */
export function showBits(id, messageId) {
  startWork();
  const choices = offeredReplies(id);
  const conversation = store.conversations.get(id);
  const wanted = messageId ?? (conversation && pathTo(conversation, conversation.leaf).findLast(hasRecord)?.id);
  const chosen = choices.find((each) => each.conversation === conversation && each.reply.id === wanted) ?? choices[0];
  if (chosen) return new BitsView(chosen, choices).show();
  const words = "Once a reply has ended, its tokens appear here, coloured by how each was computed.";
  setChildren(sheet, el("div.empty", {}, el("h1", {}, "No replies yet"), el("p", {}, words), el("a.button", { href: "#/chat" }, "Start a chat")));
}

/** All of this conversation's, and then the newest others'. */
function offeredReplies(id) {
  const conversations = [...store.conversations.values()].sort((a, b) => (b.id === id) - (a.id === id) || b.updated - a.updated);
  const choices = [];
  for (const conversation of conversations) {
    if (choices.length >= MOST_OFFERED) break;
    const messages = new Map(conversation.messages.map((message) => [message.id, message]));
    for (const reply of conversation.messages.filter(hasRecord).reverse()) {
      const versions = siblings(conversation, reply);
      const version = versions.length > 1 ? `${versions.indexOf(reply) + 1}/${versions.length} · ` : "";
      choices.push({ conversation, reply, label: version + gist(messages.get(reply.parent), 48) });
    }
  }
  return choices;
}

function replySelect(label, choices, chosen, onchange, none) {
  const groups = new Map();
  choices.forEach((choice, index) => {
    if (!groups.has(choice.conversation)) groups.set(choice.conversation, el("optgroup", { label: choice.conversation.title }));
    groups.get(choice.conversation).append(el("option", { value: index, selected: choice === chosen }, choice.label));
  });
  const changed = ({ target }) => onchange(choices[target.value]);
  return el("select", { "aria-label": label, onchange: changed }, none && el("option", { value: "" }, none), [...groups.values()]);
}

async function loadSide({ reply, label }) {
  const record = await fetchRecord(reply.response);
  const plans = await json(`v1/plans?${new URLSearchParams(reply.settings?.model ? { model: reply.settings.model } : {})}`).catch(() => null);
  return { record, plans, label };
}

class BitsView {
  #outcome = el("div");
  #legend = el("div.legend");
  #panels = el("div.panels");

  constructor(chosen, choices) {
    this.chosen = chosen;
    const open = ({ conversation, reply }) => (location.hash = `#/bits/${conversation.id}/${reply.id}`);
    this.compare = replySelect("Compare with", choices.filter((each) => each !== chosen), null, (other) => this.show(other), "Nothing");
    this.cold = el("button.primary", { onclick: () => this.#runCold() }, "Run again cold");
    sheet.dataset.colour ??= "kind";
    const colour = (value, words) => {
      const onchange = () => (sheet.dataset.colour = value);
      return el("label", {}, el("input.unseen", { type: "radio", name: "colour", checked: sheet.dataset.colour === value, onchange }), el("span", {}, words));
    };
    setChildren(
      sheet,
      el("div.controls", {}, el("label", {}, "Reply", replySelect("Reply", choices, chosen, open)), el("label", {}, "Compare with", this.compare), this.cold),
      this.#outcome,
      el("div.row.spread.wraps", {}, el("div.switch", { role: "radiogroup", "aria-label": "Colour by" }, colour("kind", "How computed"), colour("chance", "Probability")), this.#legend),
      this.#panels,
    );
  }

  /** Shows the chosen reply, beside another if one is given. */
  async show(other, signal = startWork()) {
    setChildren(this.#outcome, progress("Fetching the record", null));
    try {
      const sides = await Promise.all([this.chosen, other].filter(Boolean).map(loadSide));
      const ids = other && new URLSearchParams({ a: this.chosen.reply.response, b: other.reply.response });
      const found = other && (await json(`v1/explain?${ids}`));
      if (!signal.aborted) this.#draw(sides, found);
    } catch (error) {
      if (signal.aborted) return;
      this.#draw([]);
      const expired = "Records stay in the server's memory, until it is full or the server stops. Run again cold to make a new one.";
      setChildren(this.#outcome, error.status === 404 ? banner("plain", "The server no longer has this record", el("p", {}, expired)) : el("p.error", { role: "alert" }, error.message));
    }
  }

  async #runCold() {
    const signal = startWork();
    const { conversation, reply } = this.chosen;
    const again = { content: "", reasoning: "", settings: reply.settings };
    const stop = el("button", { onclick: () => this.show() }, "Stop");
    const meter = el("div");
    let drawn = 0;
    const changed = (reading) => {
      if (performance.now() - drawn < 50) return;
      drawn = performance.now();
      const share = (again.timings?.predicted_n ?? 0) / (reply.timings.predicted_n || 1);
      const now = reading ? promptProgress(reading) : { label: "Writing it again", share: Math.min(share, 1) };
      update(meter, progress(now.label, now.share));
    };
    this.compare.value = "";
    update(meter, progress("Waiting for the model", null));
    setChildren(this.#outcome, el("div.row.running-cold", {}, meter, stop));
    try {
      const original = await fetchRecord(reply.response).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
      // A reply that was cut short is run as far as it got.
      const cut = !["stop", "length"].includes(reply.finish);
      const extra = { cache_prompt: false, ...(cut && { max_tokens: original?.logprobs.length || reply.timings.predicted_n || 1 }) };
      await complete(conversation, reply, { into: again, extra, signal, changed });
      const cold = { reply: again, label: "Run again, with nothing cached" };
      if (original) return await this.show(cold, signal);
      const side = await loadSide(cold);
      if (signal.aborted) return;
      this.#draw([side]);
      const equal = again.content === reply.content && again.reasoning === (reply.reasoning ?? "");
      const words = "The first run's record is gone, so only the text could be compared, and not the bits.";
      setChildren(this.#outcome, banner(equal ? "good" : "plain", equal ? "The same text" : "The text differs", el("p", {}, words)));
    } catch (error) {
      if (!signal.aborted) setChildren(this.#outcome, el("p.error", { role: "alert" }, error.message));
    }
  }

  #draw(sides, found) {
    const parting = found?.position;
    const pick = (position) => {
      for (const { record, plans, tokens, details } of sides) {
        tokens.mark(position);
        tokens.reveal(position);
        const unfolded = details.querySelector("details")?.open;
        setChildren(details, tokenDetails(record, position, plans));
        if (unfolded) details.querySelector("details")?.setAttribute("open", "");
      }
    };
    const panels = sides.map((side, index) => {
      const name = sides.length > 1 ? `${"AB"[index]}: ${side.label}` : side.label;
      side.tokens = new TokenView(side.record, name, parting, pick);
      side.details = el("div.inspector", { "aria-live": "polite" });
      const keep = iconButton("download", "Save the record", () => download(`${side.record.data.id}.json`, side.record.text));
      return el("div.card.panel", {}, el("header.row.spread", {}, el("h2", {}, name), keep), side.tokens.node, side.details);
    });
    setChildren(this.#panels, panels);
    setChildren(this.#legend, sides.length > 0 && legend(sides.map(({ record }) => record.countKinds())));
    const first = parting ?? sides[0]?.record.promptLength;
    const goToFirst = () => {
      pick(first);
      sides[0].tokens.node.focus();
    };
    setChildren(this.#outcome, found && verdict(found, sides[0].record, sides[1].record, goToFirst));
    pick(first);
  }
}

/** `counts` has each side's tokens by kind. Most servers have no cache on disk. */
function legend(counts) {
  const kinds = Object.entries(KINDS).filter(([kind]) => kind !== "disk" || counts.some((side) => side.disk));
  return [
    ...kinds.map(([kind, name]) => el("span.key", { "data-kind": kind }, name, counts.length === 1 && el("span.muted", {}, count(counts[0][kind])))),
    ...CHANCES.map(([, name], index) => el("span.key", { "data-chance": index }, name)),
  ];
}
