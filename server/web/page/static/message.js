// One message in the chat.

import { promptProgress } from "./completion.js";
import { siblings } from "./conversation.js";
import { el, progress, setChildren, sleep, update } from "./dom.js";
import { count, duration, plural, rate } from "./format.js";
import { icon, iconButton } from "./icons.js";
import { ImageTray, pastedFiles, picture } from "./images.js";
import { MarkdownView } from "./markdown.js";
import { loadProgress } from "./monitor.js";
import { runIn } from "./replies.js";
import { copy } from "./transfer.js";

const ENDINGS = { stopped: "Stopped.", length: "The reply reached its limit of tokens." };

/** Enter sends, but not on a touch screen, where it is the only way to a new line, nor while an IME composes. */
export function sendsOnEnter(event) {
  if (event.key !== "Enter" || event.isComposing || event.keyCode === 229 || event.shiftKey) return false;
  return event.ctrlKey || event.metaKey || !matchMedia("(pointer: coarse)").matches;
}

/** `actions` has the chat's edit(message, text, images), regenerate(message) and choose(message). */
class MessageView {
  tools = el("div.tools");
  #drawn = "";

  constructor(conversation, message, actions) {
    Object.assign(this, { conversation, message, actions });
  }

  /** Redraws the buttons, if they would differ. */
  drawTools(state, buttons) {
    const all = siblings(this.conversation, this.message);
    const at = all.indexOf(this.message);
    if (this.#drawn === `${state} ${all.length}`) return;
    this.#drawn = `${state} ${all.length}`;
    const step = (name, label, other) => iconButton(name, label, () => this.actions.choose(other, label), !other);
    const versions = () =>
      el("span.versions.when-idle", {}, step("left", "Previous version", all[at - 1]), `${at + 1} / ${all.length}`, step("right", "Next version", all[at + 1]));
    setChildren(this.tools, all.length > 1 && versions(), buttons());
  }

  copyButton() {
    return iconButton("copy", "Copy message", async ({ currentTarget: button }) => {
      await copy(this.message.content);
      button.replaceChildren(icon("done"));
      await sleep(1500);
      button.replaceChildren(icon("copy"));
    });
  }

  idleButton(...description) {
    const button = iconButton(...description);
    button.classList.add("when-idle");
    return button;
  }
}

export class PromptView extends MessageView {
  #images = this.message.images ?? [];
  #said = [
    this.#images.length > 0 && el("div.pictures", {}, this.#images.map(picture)),
    this.message.content !== "" && el("div.bubble", { dir: "auto" }, this.message.content),
  ];
  node = el("article.message.user", { "aria-label": "You" }, this.#said, this.tools);

  draw() {
    this.drawTools("", () => [this.copyButton(), this.idleButton("edit", "Edit", () => this.#edit())]);
  }

  #edit() {
    const field = el("textarea", { rows: 3, dir: "auto", "aria-label": "Edited message" }, this.message.content);
    const tray = new ImageTray();
    tray.show(this.#images);
    const close = () => {
      setChildren(this.node, this.#said, this.tools);
      this.tools.lastChild.focus();
    };
    const send = async () => {
      await tray.ready;
      if (field.value.trim() || tray.images.length) this.actions.edit(this.message, field.value, tray.images);
    };
    field.onpaste = (event) => {
      const files = pastedFiles(event);
      if (files.length) event.preventDefault();
      tray.add(files);
    };
    field.onkeydown = (event) => {
      if (event.key === "Escape") close();
      if (!sendsOnEnter(event)) return;
      event.preventDefault();
      send();
    };
    const buttons = [el("button.quiet", { onclick: close }, "Cancel"), el("button.primary.when-idle", { onclick: send }, "Send edit")];
    this.node.replaceChildren(el("div.editor", {}, tray.node, field, el("div.row.end", {}, buttons)));
    field.focus();
    field.setSelectionRange(field.value.length, field.value.length);
  }
}

export class ReplyView extends MessageView {
  #answer = new MarkdownView();
  #thought = new MarkdownView();
  #summary = el("summary");
  #fold = el("details.thinking", { hidden: true, ontoggle: () => this.draw() }, this.#summary, this.#thought.node);
  #state = el("div.reply-state");
  #seen = false;
  node = el("article.message.assistant", { "aria-label": "Reply" }, this.#fold, this.#answer.node, this.#state, this.tools);

  constructor(...parts) {
    super(...parts);
    this.#answer.showPlain(this.message.content);
  }

  /** It has come near the window. A long conversation is rendered only as far as it is read. */
  reveal() {
    this.#seen = true;
    this.draw();
  }

  draw() {
    const { content, reasoning, finish } = this.message;
    const run = runIn(this.conversation);
    const running = run?.reply === this.message;
    this.node.ariaBusy = running;
    if (this.#seen || running) this.#answer.show(content, !running);
    this.#fold.hidden = !reasoning?.trim();
    if (reasoning) update(this.#summary, running && !content ? "Thinking…" : "Thinking");
    if (this.#fold.open) this.#thought.show(reasoning, !running || content !== "");
    update(this.#state, running ? this.#wait(run) : this.#ending());
    this.drawTools(`${running} ${finish}`, () => (running ? [] : this.#buttons()));
  }

  #wait({ reading }) {
    const { content, reasoning, settings, timings } = this.message;
    const loading = loadProgress(settings.model);
    if (!loading && (content || reasoning)) return el("p.stats", {}, timings ? speed(timings).join(" · ") : "");
    const { label, share } = loading ?? (reading ? promptProgress(reading) : { label: "Waiting for the model", share: null });
    return progress(label, share);
  }

  #ending() {
    const { finish, error, content } = this.message;
    if (finish === "error") return el("p.error", { role: "alert" }, error ?? "The reply failed.");
    const words = finish ? (ENDINGS[finish] ?? (content ? null : "The reply is empty.")) : "This reply was not finished here.";
    return words && el("p.muted.small", {}, words);
  }

  #buttons() {
    const { conversation, message } = this;
    const again = () => this.actions.regenerate(message);
    return [
      message.content !== "" && this.copyButton(),
      message.finish === "error" ? el("button.when-idle", { onclick: again }, "Try again") : this.idleButton("redo", "Regenerate", again),
      message.timings != null && el("a.button.quiet", { href: `#/bits/${conversation.id}/${message.id}` }, "Bits"),
      message.timings != null && el("p.stats", { title: message.settings?.model }, figures(message).map((text) => el("span", {}, text))),
    ];
  }
}

const speed = (timings) => [`${rate(timings.predicted_per_second ?? 0)} tok/s`, plural(timings.predicted_n ?? 0, "token")];

function figures({ timings, settings }) {
  const { cache_n: cached = 0, prompt_n: read = 0, prompt_ms: wait = 0, draft_n: drafted, draft_n_accepted: accepted = 0 } = timings;
  return [
    ...speed(timings),
    `first in ${duration(wait / 1000)}`,
    `${count(cached)} of ${count(cached + read)} cached${timings.disk_n ? ` (${count(timings.disk_n)} from disk)` : ""}`,
    drafted > 0 && `${count(accepted)} of ${plural(drafted, "draft")} accepted`,
    settings?.seed != null && `seed ${settings.seed}`,
  ].filter(Boolean);
}
