// Keeps the conversations in IndexedDB, and in step between tabs. It sends "change" when the list may differ.

import { VERSION, absorb, pathTo } from "./conversation.js";
import { notify } from "./dom.js";

const TABLE = "conversations";
const otherTabs = new BroadcastChannel("samebit");
let database;

export const store = Object.assign(new EventTarget(), { conversations: new Map() });
const changed = (id) => store.dispatchEvent(new CustomEvent("change", { detail: id }));

function result(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

/** Resolves once the work is committed, which is when a full disk shows. */
function write(work) {
  return new Promise((resolve, reject) => {
    if (!database) throw new Error("it allows this site no storage");
    const transaction = database.transaction(TABLE, "readwrite");
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error ?? new Error("a newer samebit has saved another with its id"));
    work(transaction.objectStore(TABLE));
  });
}

const reading = () => database.transaction(TABLE).objectStore(TABLE);

export async function openStore() {
  try {
    const opening = indexedDB.open("samebit", 1);
    opening.onupgradeneeded = () => opening.result.createObjectStore(TABLE, { keyPath: "id" });
    database = await result(opening);
    for (const conversation of await result(reading().getAll())) {
      if (conversation.version <= VERSION) store.conversations.set(conversation.id, conversation);
      else notify("Some conversations were saved by a newer samebit. They are kept, but not shown.");
    }
  } catch (error) {
    notify(`This browser will not keep conversations: ${error.message}`);
  }
  changed();
}

/** Resolves to whether it was written. What another tab has added meanwhile is kept. */
export async function save(conversation) {
  store.conversations.set(conversation.id, conversation);
  changed();
  try {
    await write((table) => {
      table.get(conversation.id).onsuccess = ({ target }) => {
        if (target.result?.version > VERSION) return table.transaction.abort();
        if (target.result) absorb(conversation, target.result);
        table.put(conversation);
      };
    });
  } catch (error) {
    notify(`The conversation could not be saved in this browser, so export it before you leave: ${error.message}`);
    return false;
  }
  otherTabs.postMessage(conversation.id);
  return true;
}

export async function erase(id) {
  store.conversations.delete(id);
  changed(id);
  await write((table) => table.delete(id)).catch((error) => database && notify(`It could not be deleted: ${error.message}`));
  otherTabs.postMessage(id);
}

otherTabs.onmessage = async ({ data: id }) => {
  const theirs = await result(reading().get(id));
  const ours = store.conversations.get(id);
  if (!theirs) store.conversations.delete(id);
  else if (theirs.version > VERSION) return;
  else if (!ours) store.conversations.set(id, theirs);
  else {
    absorb(ours, theirs);
    // Their new turns are shown if they follow ours. Any other branch would pull the reader away.
    if (pathTo(ours, theirs.leaf).some((message) => message.id === ours.leaf)) ours.leaf = theirs.leaf;
    Object.assign(ours, { title: theirs.title, updated: theirs.updated });
  }
  changed(id);
};
