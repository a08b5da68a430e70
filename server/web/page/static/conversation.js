// A conversation, as it is stored and exported. Users keep these, so a field may be added, but never changed
// or removed without a new version and a migration. docs/page.md describes the format.
//
// Messages form a tree: an edit or a second try is a sibling, so neither loses anything. `leaf` ends the
// branch that is shown.

import { excerpt } from "./format.js";
import { isImage } from "./images.js";

export const VERSION = 1;
const FORMAT = "samebit-conversations";

// randomUUID is missing over plain HTTP.
export const newId = () => [...crypto.getRandomValues(new Uint32Array(3))].map((part) => part.toString(36)).join("");

export function newConversation(settings) {
  return { version: VERSION, id: newId(), title: "", updated: Date.now(), settings, messages: [], leaf: null };
}

export const gist = (message, length) => excerpt(message?.content.trim() || message?.images?.[0]?.name || "", length);

export function addMessage(conversation, parent, fields) {
  const message = { id: newId(), parent, ...fields };
  conversation.messages.push(message);
  conversation.leaf = message.id;
  conversation.title ||= gist(message, 60);
  conversation.updated = Date.now();
  return message;
}

/** From the first message to this one. */
export function pathTo(conversation, id) {
  const messages = new Map(conversation.messages.map((message) => [message.id, message]));
  const path = [];
  for (let message = messages.get(id); message; message = messages.get(message.parent)) path.push(message);
  return path.reverse();
}

export const siblings = (conversation, message) => conversation.messages.filter((other) => other.parent === message.parent);

/** Shows the newest branch through this message. A parent always precedes its children. */
export function showBranch(conversation, message) {
  const below = new Set([message.id]);
  for (const other of conversation.messages) if (below.has(other.parent)) below.add(other.id);
  conversation.leaf = [...below].at(-1);
}

/** Takes in what another copy has and this one lacks, such as another tab's or an imported one. */
export function absorb(conversation, other) {
  const known = new Map(conversation.messages.map((message) => [message.id, message]));
  const size = (message) => message.content.length + (message.reasoning?.length ?? 0) + (message.finish ? 1 : 0);
  for (const message of other.messages) {
    const ours = known.get(message.id);
    if (!ours) conversation.messages.push(message);
    else if (size(message) > size(ours)) Object.assign(ours, message);
  }
}

export const exported = (conversations) => JSON.stringify({ format: FORMAT, version: VERSION, conversations }, null, 1);

/** The conversations in an exported file, or an error that says what is wrong with it. */
export function imported(text) {
  let file;
  try {
    file = JSON.parse(text);
  } catch {
    throw new Error("it is not JSON");
  }
  if (file?.format !== FORMAT) throw new Error("it is not an export of samebit's conversations");
  checkVersion(file);
  if (!Array.isArray(file.conversations)) throw new Error("it has no list of conversations");
  return file.conversations.map((each, index) => checked(each, `conversation ${index + 1}`));
}

function checkVersion({ version }) {
  if (!Number.isInteger(version) || version < 1) throw new Error("it has no format version");
  if (version > VERSION) throw new Error(`its format is version ${version}, which needs a newer samebit`);
}

const isText = (value) => typeof value === "string";
const isId = (value) => isText(value) && /^[\w-]{1,64}$/.test(value);
const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);
const optional = (test) => (value) => value == null || test(value);
const allOf = (test) => (value) => isObject(value) && Object.values(value).every(optional(test));
export const isSeed = (value) => /^\d{1,20}$/.test(value) && BigInt(value) < 2n ** 64n;
const isSettings = (value) =>
  allOf((each) => isText(each) || Number.isFinite(each))(value) &&
  [value.system, value.model].every(optional(isText)) &&
  isSeed(value.seed ?? 0);

const CONVERSATION_FIELDS = {
  id: isId,
  title: optional(isText),
  updated: optional(Number.isFinite),
  settings: optional(isSettings),
  messages: (value) => Array.isArray(value) && value.every(isObject),
};
const MESSAGE_FIELDS = {
  id: isId,
  role: (value) => value === "user" || value === "assistant",
  content: isText,
  images: optional((value) => Array.isArray(value) && value.every(isImage)),
  reasoning: optional(isText),
  finish: optional(isText),
  error: optional(isText),
  response: optional(isId),
  settings: optional(isSettings),
  timings: optional(allOf(Number.isFinite)),
};

function checkFields(value, fields, where) {
  for (const [name, test] of Object.entries(fields)) {
    if (!test(value?.[name])) throw new Error(`${where} has a missing or wrong "${name}"`);
  }
}

function checked(conversation, where) {
  checkFields(conversation, CONVERSATION_FIELDS, where);
  checkVersion(conversation);
  const seen = new Set();
  conversation.messages.forEach((message, index) => {
    const place = `message ${index + 1} of ${where}`;
    checkFields(message, MESSAGE_FIELDS, place);
    message.parent ??= null;
    if (seen.has(message.id)) throw new Error(`${place} repeats an id`);
    if (message.parent !== null && !seen.has(message.parent)) throw new Error(`${place} does not follow its parent`);
    seen.add(message.id);
  });
  conversation.title ||= "Untitled";
  conversation.updated ??= Date.now();
  conversation.settings ??= {};
  if (!seen.has(conversation.leaf)) conversation.leaf = conversation.messages.at(-1)?.id ?? null;
  return conversation;
}
