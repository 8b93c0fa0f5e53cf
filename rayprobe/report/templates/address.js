// Keeps the page's view in its address, so that links, reloads and Back all restore it.

// Browsers limit how often the address may change, so a drag is written only this often.
const MILLISECONDS_BETWEEN_WRITES = 150;
// Marks an entry of the history that this page has shown. A link that is followed has no mark.
const SEEN = "seen";

// The sections that have a view: the `id` of each, its `keys` in the address, and how to `show` it.
const addressedParts = [];
let unwritten = {};
let writeTimer = null;

function addressValues() {
  return new URLSearchParams(location.hash.slice(1));
}

// In full, since in a notebook's frame a bare fragment would mean the notebook's address.
function addressWith(changes) {
  const values = { ...Object.fromEntries(addressValues()), ...changes };
  const kept = Object.entries(values).filter(([, value]) => value !== "" && value !== null);
  return `${location.href.split("#")[0]}#${new URLSearchParams(kept)}`;
}

function writeAddress() {
  if (Object.keys(unwritten).length === 0) return;
  history.replaceState(SEEN, "", addressWith(unwritten));
  unwritten = {};
}

// For a change by degrees, as in dragging or typing, which Back does not retrace.
function amendAddress(part, changes) {
  Object.assign(unwritten, changes, { at: part });
  if (writeTimer !== null) return;
  writeAddress();
  writeTimer = setTimeout(() => {
    writeTimer = null;
    writeAddress();
  }, MILLISECONDS_BETWEEN_WRITES);
}

// For a choice, which Back undoes.
function advanceAddress(part, changes) {
  writeAddress();
  const next = addressWith({ ...changes, at: part });
  if (next !== location.href) history.pushState(SEEN, "", next);
}

// The section that was last used, or else the first that the address says something about.
function addressedPart(values) {
  const lastUsed = addressedParts.find((part) => part.id === values.get("at"));
  return lastUsed ?? addressedParts.find((part) => part.keys.some((key) => values.has(key)));
}

// On Back, Forward and a reload, the browser itself returns to where the reader was.
function followAddress() {
  unwritten = {};
  const values = addressValues();
  for (const part of addressedParts) part.show(values);
  if (history.state === SEEN) return;
  history.replaceState(SEEN, "");
  const part = addressedPart(values);
  if (part) byId(part.id).scrollIntoView();
}

// The sections add themselves to `addressedParts` before this event.
addEventListener("DOMContentLoaded", followAddress);
addEventListener("popstate", followAddress);
addEventListener("beforeunload", writeAddress);
