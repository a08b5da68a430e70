// The API key: asked for when the server wants one, and kept for this tab or, on request, this device.

import { byId } from "./dom.js";
import { inTab, onDevice } from "./storage.js";

const NAME = "samebit.key";
let asking = null;
let declined = false;

export const currentKey = () => inTab.get(NAME) ?? onDevice.get(NAME);

/** Resolves to whether a key was given. Once the reader has closed the question, only their own acts raise it again. */
export function askForKey(inBackground) {
  if (declined && inBackground) return false;
  asking ??= new Promise((resolve) => {
    const dialog = byId("key");
    const form = dialog.querySelector("form");
    byId("key-problem").hidden = !currentKey();
    dialog.returnValue = "";
    dialog.onclose = () => {
      declined = dialog.returnValue !== "given";
      if (!declined) keep(form.elements.key.value.trim(), form.elements.remember.checked);
      form.elements.key.value = "";
      asking = null;
      resolve(!declined);
    };
    dialog.showModal();
  });
  return asking;
}

function keep(key, remember) {
  inTab.set(NAME, remember ? null : key);
  onDevice.set(NAME, remember ? key : null);
}
