// Numbers as people read them.

const whole = new Intl.NumberFormat("en");

export const count = (value) => whole.format(Math.round(value));
export const rate = (value) => (value >= 100 || Number.isInteger(value) ? count(value) : value.toFixed(1));
export const percent = (share) => `${Math.round(share * 100)}%`;
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const duration = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${rate(seconds)} s`);
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function bytes(value) {
  const power = Math.min(Math.floor(Math.log2(value || 1) / 10), 4);
  return `${rate(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function excerpt(text, length) {
  const letters = [...text.trim().slice(0, length * 4).replace(/\s+/g, " ")];
  return letters.slice(0, length).join("") + (letters.length > length ? "…" : "");
}
