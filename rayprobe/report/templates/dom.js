// Small helpers that every script of a page uses.

function byId(id) {
  return document.getElementById(id);
}

// Children that are strings become text, and never markup.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function button(text, onclick, properties = {}) {
  return element("button", { type: "button", onclick, ...properties }, text);
}

// Of a layer, a direction or an attack, which could pass for a word or a number.
function asName(name) {
  return element("code", {}, name);
}

// An element with nothing to say takes no room.
function showNotice(id, parts) {
  byId(id).replaceChildren(...parts);
  byId(id).hidden = parts.length === 0;
}

const LEAST_WITHOUT_EXPONENT = 1e-3;
const MOST_WITHOUT_EXPONENT = 1e6;

// A row of zeros would not fit its box, and after a large number it would pass for digits.
function short(value, digits = 4) {
  const rounded = Number(value.toPrecision(digits));
  const size = Math.abs(rounded);
  const isTiny = size > 0 && size < LEAST_WITHOUT_EXPONENT;
  const isPadded = size >= Math.max(MOST_WITHOUT_EXPONENT, 10 ** digits);
  if (isTiny || isPadded) return rounded.toExponential().replace("e+", "e");
  return String(rounded);
}

function clamp(value, least, most) {
  return Math.min(Math.max(value, least), most);
}

const DECIMAL = /^\s*[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?\s*$/i;
const HOW_TO_WRITE_A_DISTANCE = "Write a number such as 0.5, or a fraction such as 8/255.";

// Reads "0.5" or "8/255", as the command line does. Anything else gives NaN.
function readDistance(text) {
  const parts = text.split("/");
  if (parts.length > 2 || !parts.every((part) => DECIMAL.test(part))) return NaN;
  const [top, bottom = 1] = parts.map(Number);
  const value = top / bottom;
  return Number.isFinite(value) ? value : NaN;
}

function download(url, ...nameParts) {
  const dashed = nameParts.join("-").replace(/[^\p{L}\p{N}._]+/gu, "-");
  const name = dashed.replace(/^[-.]+/, "");
  element("a", { href: url, download: name }).click();
}
