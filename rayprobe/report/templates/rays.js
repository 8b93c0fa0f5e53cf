// What the page knows of a ray, and how it says so.
// The class comes from the list of crossings, so it is right however narrow a stretch is.

const GUARANTEES = {
  proved: "proved: there is no earlier flip on this ray",
  located: "located: exact, but an earlier flip may exist",
  exhaustive: "exhaustive: every step before it was tried",
  bracketed: "bracketed: an earlier flip may exist",
};
// A step into a stretch goes this share of its start past that start, or else to its middle.
const STEP_INTO_A_STRETCH = 0.002;
// The usual view reaches this many times as far as the margin, and as a ray's return.
const PAST_THE_MARGIN = 2;
const PAST_THE_RETURN = 1.2;

function keyOfRay({ sample, direction, draw }) {
  return `${sample}:${direction}:${draw}`;
}

function embeddedRay(key) {
  return EXPLORER.rays.find((ray) => keyOfRay(ray) === key);
}

// Each of the `parts` lasts `from` some ε. A curve's stretch begins where its class was seen.
function partAt(ray, parts, eps) {
  const hasBegun = ({ from }) => from < eps || (ray.curve && from === eps);
  return parts.findLastIndex((part, place) => place === 0 || hasBegun(part));
}

function stretchAt(ray, eps) {
  return partAt(ray, ray.stretches, eps);
}

function stretchEnd(ray, place) {
  return ray.stretches[place + 1]?.from ?? ray.eps_max;
}

function justInside(ray, place) {
  const { from } = ray.stretches[place];
  if (ray.curve) return from;
  let end = stretchEnd(ray, place);
  if (ray.budget?.until > from) end = Math.min(end, ray.budget.until);
  return from + Math.min((end - from) / 2, STEP_INTO_A_STRETCH * from);
}

function justPastTheFlip(ray) {
  if (ray.margin === null) return 0;
  const place = ray.stretches.findIndex((stretch, at) => at > 0 && stretch.from >= ray.margin);
  return place < 0 ? 0 : justInside(ray, place);
}

function usualEnd(ray) {
  if (ray.curve) return ray.eps_max;
  let end = PAST_THE_MARGIN * (ray.margin || Infinity);
  if (ray.why.includes("comes back")) end = Math.max(end, PAST_THE_RETURN * stretchEnd(ray, 1));
  return Math.min(end, ray.eps_max);
}

function pointAlong(input, direction, eps) {
  const own = EXPLORER.per_feature;
  const [low, high] = EXPLORER.clip ?? [-Infinity, Infinity];
  return input.values.map((value, place) => {
    const moved = value + eps * direction.values[place];
    return clamp(moved, own?.low?.[place] ?? low, own?.high?.[place] ?? high);
  });
}

function flipInBrief(margin, ray = {}) {
  if (margin === null) return "no flip";
  return ray.curve ? placeInWords(ray, margin, 3) : `ε ${short(margin, 3)}`;
}

function labelOfRay(ray) {
  const facts = [`sample ${ray.sample}`];
  if (ray.draw && !ray.curve) facts.push(`draw ${ray.draw}`);
  facts.push(`class ${ray.stretches[0].name}`, flipInBrief(ray.margin, ray));
  if (ray.plane) facts.push(WITH_PLANE);
  return `${ray.direction}, ${ray.why.join(", ")}: ${facts.join(", ")}`;
}

function aboutFlip(ray) {
  if (ray.margin === null) {
    const isSure = ["proved", "exhaustive"].includes(ray.guarantee);
    const how = isSure ? ray.guarantee : "none was seen";
    if (ray.is_path) return `It survives the whole path (${how}).`;
    return `No flip up to ${placeInWords(ray, ray.eps_max)} (${how}).`;
  }
  let where = placeInWords(ray, ray.margin, ray.curve ? 4 : 6);
  if (ray.is_path) where += `, ${Math.round((100 * ray.margin) / ray.eps_max)}% of the way`;
  return `First flip at ${where} (${GUARANTEES[ray.guarantee]}).`;
}

function aboutRay(ray) {
  const sentences = [aboutFlip(ray)];
  if (ray.budget) {
    sentences.push(`That is an adversarial example within the budget ε = ${ray.budget.name}.`);
  } else if (EXPLORER.has_budgets && ray.margin !== null) {
    sentences.push("That lies beyond every budget.");
  }
  if (ray.nearest !== null) {
    sentences.push(`The nearest boundary is at most ${short(ray.nearest, 3)} away.`);
  }
  if (ray.margin !== null && !ray.crossings_proved) {
    sentences.push("Later changes of class are those that were seen.");
  }
  if (ray.path) sentences.push(ray.path);
  return sentences.join(" ");
}

// Text and elements.
function aboutDepth(ray, eps) {
  const { depth, read_at: readAt } = ray.depths[partAt(ray, ray.depths, eps)];
  if (readAt === null) return ["The layers were not read in this stretch."];
  const where = `(read at ${placeInWords(ray, readAt, 5)})`;
  if (depth === null) return [`Never locks: the last probe disagrees ${where}.`];
  const isUnsure = depth > 0 && ray.unreadable[depth - 1];
  const caveat = isUnsure ? ", but the layer before is unreadable" : "";
  const layer = asName(EXPLORER.rungs[depth]);
  return [`Depth ${depth}: the probes agree from the layer `, layer, ` on${caveat} ${where}.`];
}

function aboutPreview(input) {
  const shown = input.shape.slice(-2).join(" × ");
  const whole = EXPLORER.shape.slice(-2).join(" × ");
  if (input.shape.length < 2 || shown === whole) return "";
  return `A preview of ${shown}, averaged down from ${whole}.`;
}
