// The list of conversations, with renaming, deleting, export and import.

import { absorb, exported, imported } from "./conversation.js";
import { byId, el, notify, update } from "./dom.js";
import { plural } from "./format.js";
import { icon } from "./icons.js";
import { erase, save, store } from "./store.js";
import { download } from "./transfer.js";

const LARGEST_IMPORT = 256 * 2 ** 20;
let shown = null;

export function markShown(id) {
  shown = id;
  draw();
}

const newestFirst = () => [...store.conversations.values()].sort((a, b) => b.updated - a.updated);

function draw() {
  const rows = newestFirst().map(({ id, title }) =>
    el(
      "li",
      {},
      el("a", { href: `#/chat/${id}`, dir: "auto", "aria-current": id === shown && "true" }, title),
      el("button.quiet.icon", { "data-id": id, "aria-label": `Options for ${title}` }, icon("more")),
    ),
  );
  update(byId("conversations"), rows.length ? rows : el("li.muted.small", {}, "No conversations yet"));
  byId("export").disabled = !rows.length;
}

function showDetails(conversation) {
  const dialog = byId("details");
  const form = dialog.querySelector("form");
  form.elements.title.value = conversation.title;
  form.onsubmit = () => save(Object.assign(conversation, { title: form.elements.title.value }));
  form.elements.download.onclick = () => download("samebit-conversation.json", exported([conversation]));
  form.elements.erase.onclick = () => {
    if (!confirm(`Delete “${conversation.title}” for good?`)) return;
    dialog.close();
    erase(conversation.id);
  };
  dialog.showModal();
}

async function importFile(file) {
  try {
    if (file.size > LARGEST_IMPORT) throw new Error("it is larger than 256 MiB");
    const conversations = imported(await file.text());
    for (const conversation of conversations) {
      const ours = store.conversations.get(conversation.id);
      if (ours) absorb(ours, conversation);
      if (!(await save(ours ?? conversation))) return;
    }
    notify(`Imported ${plural(conversations.length, "conversation")}.`);
  } catch (error) {
    notify(`${file.name} was not imported: ${error.message}.`);
  }
}

export function startLibrary() {
  store.addEventListener("change", draw);
  byId("conversations").onclick = ({ target }) => {
    const id = target.closest("button")?.dataset.id;
    if (id) showDetails(store.conversations.get(id));
  };
  byId("export").onclick = () => download("samebit-conversations.json", exported(newestFirst()));
  byId("import").onclick = () => byId("import-file").click();
  byId("import-file").onchange = async ({ target }) => {
    if (target.files.length) await importFile(target.files[0]);
    target.value = "";
  };
}
