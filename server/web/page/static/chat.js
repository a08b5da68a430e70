// The Chat view: the shown branch of one conversation, and the box to write in.

import { addMessage, newConversation, pathTo, showBranch } from "./conversation.js";
import { byId, el, notify, progress, update } from "./dom.js";
import { ImageTray, pastedFiles } from "./images.js";
import { PromptView, ReplyView, sendsOnEnter } from "./message.js";
import { loadProgress, modelState, monitor } from "./monitor.js";
import { replies, runIn, startReply } from "./replies.js";
import { followEnd } from "./scrolling.js";
import { editSettings, lastSettings, rememberSettings } from "./settings.js";
import { inTab } from "./storage.js";
import { save, store } from "./store.js";

const NOT_READY = { unloaded: " (not loaded)", sleeping: " (asleep)", failed: " (failed to load)" };
const prompt = byId("prompt");
const list = byId("messages");
const toEnd = followEnd(byId("scroller"), list, byId("to-end"));
const tray = new ImageTray(keepImages);
const viewOf = new WeakMap(); // by element
const nearWindow = new IntersectionObserver(revealNear, { root: byId("scroller"), rootMargin: "1500px 0px" });
let conversation = newConversation(lastSettings());
let views = []; // one for each message shown
let frameAsked = false;

const isStored = () => store.conversations.has(conversation.id);
const draftName = () => `samebit.draft.${isStored() ? conversation.id : "new"}`;
const imagesName = () => `${draftName()}.images`;
const hasDraft = () => Boolean(prompt.value.trim() || tray.images.length);

/** With no id, or an unknown one, a new conversation. */
export function showChat(id) {
  const wanted = store.conversations.get(id) ?? (conversation.messages.length ? newConversation(lastSettings()) : conversation);
  const other = wanted !== conversation;
  conversation = wanted;
  if (other || !prompt.value) prompt.value = inTab.get(draftName()) ?? "";
  if (other || !tray.images.length) tray.show(JSON.parse(inTab.get(imagesName()) ?? "[]"));
  draw();
  if (other) toEnd();
  focusPrompt();
}

function focusPrompt() {
  if (!matchMedia("(pointer: coarse)").matches) prompt.focus(); // a phone's keyboard would cover the reply
}

function revealNear(entries) {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    nearWindow.unobserve(target);
    viewOf.get(target).reveal();
  }
}

function draw() {
  const path = pathTo(conversation, conversation.leaf);
  let kept = 0;
  while (kept < path.length && views[kept]?.message === path[kept]) kept++;
  for (const { node } of views.splice(kept)) {
    nearWindow.unobserve(node);
    node.remove();
  }
  for (const message of path.slice(kept)) {
    const view = new (message.role === "user" ? PromptView : ReplyView)(conversation, message, actions);
    views.push(view);
    viewOf.set(view.node, view);
    list.append(view.node);
    if (view instanceof ReplyView) nearWindow.observe(view.node);
  }
  for (const view of views.slice(Math.max(kept - 1, 0))) view.draw();
  byId("welcome").hidden = path.length > 0;
  drawComposer();
}

function drawComposer() {
  const running = Boolean(runIn(conversation));
  list.classList.toggle("running", running);
  byId("stop").hidden = !running;
  byId("send").hidden = running;
  byId("send").disabled = !hasDraft();
  drawModels();
  byId("attach").hidden = !modelSees();
  const loading = !running && loadProgress(byId("model").value);
  byId("loading").hidden = !loading;
  update(byId("loading"), loading && progress(loading.label, loading.share));
}

function drawModels() {
  const cards = monitor.cards.filter((card) => card.capabilities?.includes("chat") ?? true);
  const offered = cards.length ? cards : monitor.cards;
  const named = offered.find(({ id }) => id === conversation.settings.model);
  const chosen = named ?? offered.find((card) => modelState(card) === "loaded") ?? offered[0];
  const options = offered.map((card) => el("option", { value: card.id }, card.id + (NOT_READY[modelState(card)] ?? "")));
  update(byId("model"), options.length ? options : el("option", { value: "" }, "No model"));
  if (byId("model").value !== (chosen?.id ?? "")) byId("model").value = chosen?.id ?? "";
}

/** One whose abilities are not known yet is given the benefit of the doubt. */
function modelSees() {
  const capabilities = monitor.cards.find(({ id }) => id === byId("model").value)?.capabilities;
  return !capabilities?.length || capabilities.includes("vision");
}

function attach(files) {
  if (modelSees()) tray.add(files);
  else notify(`${byId("model").value} cannot see images.`);
}

function keepImages() {
  inTab.set(imagesName(), null); // lest an older list outlive one that is too large to keep
  if (tray.images.length) inTab.set(imagesName(), JSON.stringify(tray.images));
  drawComposer();
  focusPrompt();
}

function takeImages() {
  prompt.before(tray.node);
  byId("attach").onclick = () => byId("image-files").click();
  byId("image-files").onchange = ({ target }) => {
    attach([...target.files]);
    target.value = "";
  };
  document.addEventListener("paste", (event) => {
    const files = pastedFiles(event);
    if (!files.length || event.defaultPrevented || byId("chat").hidden || document.querySelector("dialog[open]")) return;
    event.preventDefault();
    attach(files);
  });
  for (const type of ["dragover", "dragleave", "drop"]) {
    byId("chat").addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault(); // or the browser would leave the page for the file
      byId("composer").classList.toggle("dropping", type === "dragover");
      if (type === "drop") attach([...event.dataTransfer.files]);
    });
  }
}

function answer(parent) {
  const model = byId("model").value || conversation.settings.model; // the list may be yet to come
  conversation.settings = { ...conversation.settings, model };
  startReply(conversation, parent);
  byId("announcer").textContent = "";
  draw();
  toEnd();
  focusPrompt();
  return save(conversation);
}

const ask = (parent, content, images) => answer(addMessage(conversation, parent, { role: "user", content, ...(images.length && { images }) }).id);

const actions = {
  edit: (message, text, images) => runIn(conversation) || ask(message.parent, text, images),
  regenerate: (message) => runIn(conversation) || answer(message.parent),
  choose(message, label) {
    if (runIn(conversation)) return;
    showBranch(conversation, message);
    draw();
    const { tools } = views.find((view) => view.message === message);
    (tools.querySelector(`[aria-label="${label}"]:enabled`) ?? tools.querySelector("button:enabled")).focus();
    save(conversation);
  },
};

/** The message joins the conversation before it is sent, so no failure can lose it. */
async function send(event) {
  event.preventDefault();
  await tray.ready;
  const [text, images] = [prompt.value, tray.images];
  if (!hasDraft() || runIn(conversation)) return;
  if (images.length && !modelSees()) return notify(`${byId("model").value} cannot see images. Remove them, or choose another model.`);
  inTab.set(draftName(), null);
  inTab.set(imagesName(), null);
  prompt.value = "";
  tray.show([]);
  ask(conversation.leaf, text, images);
  location.replace(`#/chat/${conversation.id}`);
}

function changeSettings(settings) {
  conversation.settings = settings;
  rememberSettings(settings);
  if (isStored()) save(conversation);
}

/** Once a frame, however many tokens came. */
function drawLastSoon() {
  if (frameAsked) return;
  frameAsked = true;
  requestAnimationFrame(() => {
    frameAsked = false;
    views.at(-1)?.draw();
  });
}

export function startChat() {
  takeImages();
  byId("composer").onsubmit = send;
  prompt.addEventListener("keydown", (event) => sendsOnEnter(event) && send(event));
  prompt.oninput = () => {
    byId("send").disabled = !hasDraft();
    inTab.set(draftName(), prompt.value);
  };
  byId("stop").onclick = () => {
    runIn(conversation)?.stop();
    focusPrompt();
  };
  document.addEventListener("keydown", ({ key, isComposing }) => {
    if (key === "Escape" && !isComposing && !byId("chat").hidden && !document.querySelector("dialog[open]")) runIn(conversation)?.stop();
  });
  byId("model").onchange = ({ target }) => {
    changeSettings({ ...conversation.settings, model: target.value });
    drawComposer();
  };
  byId("open-settings").onclick = async () => changeSettings(await editSettings(conversation.settings, byId("model").value));
  replies.addEventListener("text", drawLastSoon);
  replies.addEventListener("end", ({ detail: reply }) => {
    if (reply.id === conversation.leaf) byId("announcer").textContent = "The reply has ended.";
    views.find((view) => view.message === reply)?.draw();
    drawComposer();
  });
  monitor.addEventListener("change", () => {
    drawComposer();
    if (runIn(conversation)) drawLastSoon();
  });
  store.addEventListener("change", ({ detail: id }) => id === conversation.id && isStored() && draw());
}
