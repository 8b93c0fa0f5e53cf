// The list of a row's features, before and after a change.

const FEATURES_AT_FIRST = 12;
const USUAL_DIGITS = 4;
const MOST_DIGITS = 12;
// By the kind of scale: the heading of a column, and the same unit in a sentence.
const SCALE_UNITS = {
  std: { heading: "in std", words: "in standard deviations" },
  range: { heading: "of range", words: "as a share of the range" },
};
const GIVEN_SCALE = { heading: "scaled", words: "divided by the scale" };

function scaleUnit() {
  if (!EXPLORER.per_feature?.scale) return null;
  return SCALE_UNITS[EXPLORER.scale] ?? GIVEN_SCALE;
}

function signed(value) {
  return value > 0 ? `+${short(value, 2)}` : short(value, 2);
}

// The largest changes are first, by the measure that ε has. Features that did not move are last.
function featureChanges(before, after) {
  const features = Array.from(before, (was, place) => {
    const name = EXPLORER.features[place] ?? `feature ${place}`;
    const change = after[place] - was;
    const scale = EXPLORER.per_feature?.scale?.[place] ?? 1;
    return { name, was, change, scaled: change && change / scale };
  });
  return features.sort((first, second) => Math.abs(second.scaled) - Math.abs(first.scaled));
}

// Enough for the change to show, however large the value is beside it.
function digitsFor({ was, change }) {
  if (!was || !change) return USUAL_DIGITS;
  const hidden = Math.ceil(Math.log10(Math.abs(was / change)));
  return clamp(hidden + 2, USUAL_DIGITS, MOST_DIGITS);
}

function featureRow(feature) {
  const { name, was, change, scaled } = feature;
  const digits = digitsFor(feature);
  const cells = [name, short(was, digits), short(was + change, digits), signed(change)];
  if (scaleUnit()) cells.push(signed(scaled));
  return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
}

function aboutFeatures(features, shown) {
  const moved = features.filter((feature) => feature.change).length;
  const sentences = [`${moved} of ${features.length} features moved.`];
  if (shown < features.length) sentences.push(`The list shows ${shown}.`);
  if (moved && scaleUnit()) sentences.push(`The largest changes ${scaleUnit().words} are first.`);
  else if (moved) sentences.push("The largest changes are first.");
  if (features.length < EXPLORER.shape[0]) {
    sentences.push(`The page holds only the first ${features.length} of ${EXPLORER.shape[0]}.`);
  }
  return sentences.join(" ");
}

function showFeatures(features, showsAll) {
  const headings = ["feature", "was", "now", "change"];
  if (scaleUnit()) headings.push(scaleUnit().heading);
  const head = element("tr", {}, ...headings.map((text) => element("th", { scope: "col" }, text)));
  const shown = showsAll ? features : features.slice(0, FEATURES_AT_FIRST);
  byId("feature-list").replaceChildren(element("table", {}, head, ...shown.map(featureRow)));
  byId("features-about").textContent = aboutFeatures(features, shown.length);
  byId("all-features").hidden = features.length <= FEATURES_AT_FIRST;
  byId("all-features").textContent = showsAll ? "Show fewer" : `Show all ${features.length}`;
}

// For a saved view. It is empty if nothing moved.
function largestChangesInWords(features) {
  const moved = features.filter((feature) => feature.change);
  if (moved.length === 0) return "";
  const unit = scaleUnit();
  const changes = moved.slice(0, FEATURES_AT_FIRST).map(({ name, change, scaled }) => {
    if (!unit) return `${name} ${signed(change)}`;
    return `${name} ${signed(change)} (${signed(scaled)} ${unit.heading})`;
  });
  return `The largest ${changes.length} of ${moved.length} changes: ${changes.join("; ")}.`;
}
