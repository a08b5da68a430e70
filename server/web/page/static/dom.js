// Builds elements. A string always becomes text, never markup.

export const byId = (id) => document.getElementById(id);

/** el("p.muted.small", {title: "…", onclick() {}}, child, "text"). Absent attributes and children are skipped. */
export function el(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  return fill(node, attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const present = (value) => value != null && value !== false;

function fill(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
    else if (present(value)) node.setAttribute(key, value === true ? "" : value);
  }
  node.append(...children.flat().filter(present));
  return node;
}

export function setChildren(node, ...children) {
  node.replaceChildren(...children.flat().filter(present));
}

/**
 * Makes `target`'s children, from the given one on, equal to `source`'s. Nodes are reused, and so keep their
 * layout, focus and selection. Listeners are not carried over.
 */
export function patch(target, source, from = 0) {
  const old = [...target.childNodes].slice(from);
  const wanted = [...source.childNodes];
  wanted.forEach((node, index) => {
    const existing = old[index];
    if (!existing) target.append(node);
    else if (existing.isEqualNode(node)) return;
    else if (existing.nodeType === Node.TEXT_NODE && node.nodeType === Node.TEXT_NODE) growText(existing, node.data);
    else if (existing.nodeName !== node.nodeName) existing.replaceWith(node);
    else {
      copyAttributes(existing, node);
      patch(existing, node);
    }
  });
  for (const surplus of old.slice(wanted.length)) surplus.remove();
}

function copyAttributes(target, source) {
  for (const name of target.getAttributeNames()) if (!source.hasAttribute(name)) target.removeAttribute(name);
  for (const { name, value } of source.attributes) if (target.getAttribute(name) !== value) target.setAttribute(name, value);
}

export function growText(node, text) {
  if (text.startsWith(node.data)) node.appendData(text.slice(node.length));
  else node.data = text;
}

export const update = (target, ...children) => patch(target, el("div", {}, ...children));

export function facts(pairs) {
  const rows = pairs.filter(Boolean).flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]);
  return el("dl.facts", {}, rows);
}

/** A share of null is a wait of unknown length. */
export function progress(label, share) {
  const percent = share == null ? "" : ` ${Math.floor(share * 100)}%`;
  return el("div.progress", {}, el("span", {}, label + percent), el("progress", { value: share, "aria-label": label }));
}

/** Lets the browser handle input and paint. Unlike a timer, this is not slowed in a hidden tab. */
export function nextTask() {
  return new Promise((resolve) => {
    const channel = new MessageChannel();
    channel.port1.onmessage = resolve;
    channel.port2.postMessage(null);
  });
}

export const nextFrame = () => new Promise(requestAnimationFrame).then(nextTask);
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export function notify(text) {
  byId("notice").firstElementChild.textContent = text;
  byId("notice").hidden = !text;
}
