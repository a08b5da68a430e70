// Starts the page, and shows the view that the address names: #/chat/ID, #/bits/ID/MESSAGE or #/status.

import { showBits } from "./bits.js";
import { showChat, startChat } from "./chat.js";
import { byId, notify } from "./dom.js";
import { icon } from "./icons.js";
import { askForKey } from "./key.js";
import { markShown, startLibrary } from "./library.js";
import { monitor, watch } from "./monitor.js";
import { showStatus, startStatus } from "./status.js";
import { onDevice } from "./storage.js";
import { openStore, store } from "./store.js";

const VIEWS = { chat: showChat, bits: showBits, status: showStatus };
const HEALTH = {
  ok: "Ready",
  loading: "Loading",
  restarting: "Restarting",
  stalled: "Stalled",
  draining: "Shutting down",
  unreachable: "Offline",
  locked: "Needs a key",
};
const THEME = "samebit.theme";
let current; // the id of the conversation that Chat and Bits show

function route() {
  const [, name, id, message] = location.hash.split("/");
  const view = Object.hasOwn(VIEWS, name) ? name : "chat";
  if (view !== "status") current = store.conversations.has(id) ? id : undefined;
  for (const each of Object.keys(VIEWS)) {
    byId(each).hidden = each !== view;
    byId(`tab-${each}`).ariaCurrent = each === view ? "page" : null;
    if (each !== "status") byId(`tab-${each}`).href = current ? `#/${each}/${current}` : `#/${each}`;
  }
  markShown(current);
  showSidebar(false);
  VIEWS[view](current, message);
}

function showSidebar(open) {
  document.body.classList.toggle("sidebar-open", open);
  byId("menu").ariaExpanded = open;
  document.querySelector("main").inert = open;
  if (open) byId("new-chat").focus();
}

function startFrame() {
  for (const node of document.querySelectorAll("[data-icon]")) node.prepend(icon(node.dataset.icon));
  byId("notice").lastElementChild.onclick = () => notify("");
  byId("menu").onclick = () => showSidebar(true);
  byId("shade").onclick = () => showSidebar(false);
  byId("sidebar").addEventListener("click", ({ target }) => target.closest("a") && showSidebar(false));
  byId("sidebar").addEventListener("keydown", ({ key }) => {
    if (key !== "Escape") return;
    showSidebar(false);
    byId("menu").focus();
  });
  byId("unlock").onclick = () => askForKey(false);
  monitor.addEventListener("change", () => {
    if (byId("health").dataset.state === monitor.health) return;
    byId("health").dataset.state = monitor.health;
    byId("unlock").hidden = monitor.health !== "locked";
    byId("health").textContent = HEALTH[monitor.health] ?? monitor.health;
  });
}

/** Choosing the system's own theme goes back to following the system. */
function startTheme() {
  const apply = () => (document.documentElement.style.colorScheme = onDevice.get(THEME) ?? "");
  byId("theme").onclick = () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const next = (onDevice.get(THEME) ?? system) === "dark" ? "light" : "dark";
    onDevice.set(THEME, next === system ? null : next);
    apply();
  };
  apply();
}

startTheme();
startFrame();
startLibrary();
startChat();
startStatus();
watch();
await openStore();
addEventListener("hashchange", route);
store.addEventListener("change", () => current && !store.conversations.has(current) && route());
route();
