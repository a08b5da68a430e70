// The system prompt and the sampling settings. New conversations start from those that were last chosen.

import { isSeed } from "./conversation.js";
import { byId } from "./dom.js";
import { loadedModel } from "./monitor.js";
import { onDevice } from "./storage.js";

const NAME = "samebit.settings.1";

export const lastSettings = () => JSON.parse(onDevice.get(NAME) ?? "{}");
export const rememberSettings = (settings) => onDevice.set(NAME, JSON.stringify(settings));

/** Resolves, however the dialog is closed, to the settings as they then stand. */
export function editSettings(settings, model) {
  const dialog = byId("settings");
  const fields = [...dialog.querySelectorAll("[name]")];
  const defaults = loadedModel(model)?.defaults ?? {};
  for (const field of fields) {
    field.value = settings[field.name] ?? "";
    const usual = defaults[field.name];
    if (field.tagName !== "INPUT") continue;
    field.placeholder = typeof usual === "number" ? Number(usual.toFixed(4)) : (usual ?? field.dataset.unset ?? "default");
  }
  const { seed } = dialog.querySelector("form").elements;
  seed.oninput = () => seed.setCustomValidity(seed.value === "" || isSeed(seed.value) ? "" : "A seed is a whole number below 2⁶⁴.");
  seed.form.onreset = () => seed.setCustomValidity("");
  seed.oninput();
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      const edited = { ...settings };
      for (const { name, value, type } of fields.filter((field) => field.checkValidity())) {
        if (value.trim() === "") delete edited[name];
        else edited[name] = type === "number" ? Number(value) : value;
      }
      resolve(edited);
    };
  });
}
