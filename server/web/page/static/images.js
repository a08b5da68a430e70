// A message's images: read from files, shown, and put into a request. One is {name, url}, with a data: URL.

import { el, notify, setChildren } from "./dom.js";
import { iconButton } from "./icons.js";

const MOST_IMAGES = 128; // as the server's
const SERVED_TYPES = ["image/png", "image/jpeg", "image/webp", "image/gif"];
// Each request carries all of a conversation's images, so larger files are redrawn, at about the most that a model is shown.
const KEPT_BYTES = 2 * 2 ** 20;
const KEPT_PIXELS = 2 ** 24;
const REDRAWN_PIXELS = 2048 * 2048;

export const isImage = (value) => typeof value?.name === "string" && /^data:image\/(png|jpeg|webp|gif);base64,/.test(value.url);
export const imageParts = (images) => images.map(({ url }) => ({ type: "image_url", image_url: { url } }));
export const picture = ({ name, url }) => el("img", { src: url, alt: name, title: name });

function dataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

function redrawn(bitmap) {
  const scale = Math.min(1, Math.sqrt(REDRAWN_PIXELS / (bitmap.width * bitmap.height)));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.max(1, Math.floor(side * scale)));
  const pen = el("canvas", { width, height }).getContext("2d");
  Object.assign(pen, { fillStyle: "white", imageSmoothingQuality: "high" });
  pen.fillRect(0, 0, width, height);
  pen.drawImage(bitmap, 0, 0, width, height);
  return pen.canvas.toDataURL("image/jpeg", 0.92);
}

async function readImage(file) {
  const bitmap = await createImageBitmap(file);
  try {
    const kept = SERVED_TYPES.includes(file.type) && file.size <= KEPT_BYTES && bitmap.width * bitmap.height <= KEPT_PIXELS;
    return { name: file.name, url: kept ? await dataUrl(file) : redrawn(bitmap) };
  } finally {
    bitmap.close();
  }
}

/** The files that a paste brings. A spreadsheet's cells come as a picture too, but are meant as text. */
export function pastedFiles({ clipboardData }) {
  const isDocument = ["text/plain", "text/html"].every((type) => clipboardData.types.includes(type));
  return isDocument ? [] : [...clipboardData.files];
}

/** The images of a message that is being written. */
export class ImageTray {
  node = el("ul.tray", { "aria-label": "Images to send", hidden: true });
  images = [];
  ready = Promise.resolve(); // once every file that was added has been read

  constructor(changed = () => {}) {
    this.changed = changed;
  }

  show(images) {
    this.images = images;
    this.node.hidden = !images.length;
    const remove = (image) => iconButton("close", `Remove ${image.name}`, () => this.#change(this.images.filter((each) => each !== image)));
    setChildren(this.node, images.map((image) => el("li", {}, picture(image), remove(image))));
  }

  add(files) {
    this.ready = this.ready.then(async () => {
      for (const file of files) {
        if (this.images.length >= MOST_IMAGES) return notify(`A message can have at most ${MOST_IMAGES} images.`);
        const image = await readImage(file).catch(() => notify(`${file.name} was not attached: it is no image that this browser can read.`));
        if (image) this.#change([...this.images, image]);
      }
    });
  }

  #change(images) {
    this.show(images);
    this.changed();
  }
}
