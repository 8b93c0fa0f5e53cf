// The ray explorer: its view, and the controls and links that change it.

const IS_TABLE = EXPLORER.shape.length === 1;
const SLIDER_STEPS = Number(byId("eps").max);
const ARROW_STEPS_TO_THE_MARGIN = 50;
const EPS_DIGITS = 7;
const STRENGTH_DIGITS = 4;
const ENLARGED_PIXELS = 340;
const phoneScreen = matchMedia("screen and (max-width: 760px)");

// `end` is the ε at which the slider and the chart end, and `point` is the input at `eps`.
const view = { ray: null, input: null, direction: null, point: null, eps: 0, end: 1 };
let showsAllFeatures = false;
// The `end` from before the number that is being typed. The 8 of 8/255 must not widen the view.
let endBeforeTyping = null;

function presentStretch() {
  return view.ray.stretches[stretchAt(view.ray, view.eps)];
}

function tilesOfChange() {
  const { ray, input, direction, point, eps } = view;
  const tiles = [inputTile("the input", input)];
  if (eps) {
    const values = point.map((value, place) => value - input.values[place]);
    tiles.push(changeTile("the change", { shape: input.shape, values }));
  } else if (direction) {
    tiles.push(changeTile("the direction", direction));
  }
  if (ray.map) tiles.push(attributionTile(decode(ray.map)));
  return tiles;
}

function allTiles() {
  const changed = inputTile(`changed: ${presentStretch().name}`, view.input, view.point);
  return [...tilesOfChange(), changed];
}

function showPoint() {
  const { ray, input, eps, end } = view;
  view.point = ray.curve ? nearestFrame(ray, eps).values : pointAlong(input, view.direction, eps);
  byId("eps").value = (SLIDER_STEPS * eps) / end;
  byId("eps").ariaValueText = short(strengthAt(ray, eps));
  byId("class").textContent = presentStretch().name;
  byId("class").classList.toggle("flipped", !presentStretch().original);
  if (TAPS) byId("depth").replaceChildren(...aboutDepth(ray, eps));
  if (IS_TABLE) {
    showFeatures(featureChanges(input.values, view.point), showsAllFeatures);
  } else {
    drawInput(byId("perturbed"), input, view.point);
    byId("parts").replaceChildren(...tilesOfChange().map(asFigure));
  }
  showPointOnPlane(ray.plane, eps);
}

// An ε past the wanted end opens the whole range.
function moveView(wantedEps, wantedEnd = view.end) {
  const { ray, end: oldEnd } = view;
  view.eps = clamp(wantedEps, 0, ray.eps_max);
  if (ray.curve) view.eps = nearestFrame(ray, view.eps).eps;
  view.end = view.eps > wantedEnd ? ray.eps_max : wantedEnd;
  byId("whole").checked = view.end === ray.eps_max;
  byId("whole").disabled = usualEnd(ray) === ray.eps_max;
  showPoint();
  if (view.end === oldEnd) {
    const shapes = inColours(ladderShapes(ray, view.eps), isDarkPage());
    Plotly.relayout("ladders", { shapes });
  } else {
    drawChart(byId("ladders"));
  }
}

function showEpsProblem(text) {
  byId("eps-value").ariaInvalid = Boolean(text);
  showNotice("eps-notice", text ? [text] : []);
}

function fillEpsBox() {
  endBeforeTyping = null;
  const digits = view.ray.curve ? STRENGTH_DIGITS : EPS_DIGITS;
  byId("eps-value").value = short(strengthAt(view.ray, view.eps), digits);
  showEpsProblem("");
}

function addressOfView() {
  const { ray, eps, end } = view;
  return { ray: keyOfRay(ray), eps, whole: end > usualEnd(ray) ? 1 : null };
}

function rememberView() {
  showNotice("explorer-notice", []);
  amendAddress("explorer", addressOfView());
}

function setEps(eps, end) {
  moveView(eps, end);
  fillEpsBox();
  rememberView();
}

function crossingButton(ray, place) {
  const { from, name } = ray.stretches[place];
  const where = short(strengthAt(ray, from), ray.curve ? STRENGTH_DIGITS : 6);
  const text = place ? `${where} → ${name}` : `start: ${name}`;
  return button(text, () => setEps(justInside(ray, place)));
}

function showRay(ray, eps = justPastTheFlip(ray), isWhole = false) {
  if (ray.frames?.some((frame) => frame.picture)) {
    decodeFrames(ray).then(() => showRay(ray, eps, isWhole));
    Object.assign(view, { ray, eps, end: ray.eps_max });
    return;
  }
  // With no `end` yet, the chart is drawn afresh.
  const input = ray.curve ? firstFrame(ray) : decode(ray.x);
  Object.assign(view, { ray, input, direction: ray.curve ? null : decode(ray.u), end: null });
  byId("eps-name").textContent = ray.curve ? axisTitle(ray) : "ε";
  byId("whole-label").style.display = ray.curve ? "none" : "";
  showRayView(true);
  showNotice("explorer-notice", []);
  byId("ray").selectedIndex = EXPLORER.rays.indexOf(ray);
  byId("about").textContent = aboutRay(ray);
  byId("size").textContent = aboutPreview(input);
  const crossings = ray.stretches.map((_, place) => crossingButton(ray, place));
  byId("crossings").replaceChildren(...crossings);
  showPlane(ray.plane);
  moveView(eps, isWhole ? ray.eps_max : usualEnd(ray));
  fillEpsBox();
}

function showRayView(isShown) {
  for (const id of ["ray-view", "whole-label", "save"]) byId(id).hidden = !isShown;
}

function chooseRay(ray) {
  showRay(ray);
  advanceAddress("explorer", addressOfView());
}

// The history gets its entry first, so that Back returns to where the reader was.
function openInExplorer(ray) {
  chooseRay(ray);
  byId("explorer").scrollIntoView();
  byId("ray").focus({ preventScroll: true });
}

// No other ray is shown in its place, as a reader would take it for the one that was meant.
function showMissingRay(key) {
  showRayView(false);
  byId("ray").selectedIndex = -1;
  showNotice("explorer-notice", aboutMissingRay(key));
}

function showAddressedRay(values) {
  const key = values.get("ray");
  if (key === null) {
    showRay(EXPLORER.rays[0]);
    return;
  }
  const ray = embeddedRay(withDraw(key));
  if (!ray) {
    showMissingRay(key);
    return;
  }
  const text = values.get("eps");
  const eps = text === null ? justPastTheFlip(ray) : readDistance(text);
  showRay(ray, Number.isNaN(eps) ? justPastTheFlip(ray) : eps, values.has("whole"));
  if (text !== null && view.eps !== eps && !ray.curve) {
    showNotice("explorer-notice", [
      `The link asks for ε = ${text}, but this ray runs from 0 to ${short(ray.eps_max)}. `,
      `It is shown at ε = ${short(view.eps)}.`,
    ]);
  }
}

// The box keeps what is being typed, which may be only the beginning of a number.
function followTyping() {
  endBeforeTyping ??= view.end;
  showEpsProblem("");
  const eps = epsAt(view.ray, readDistance(byId("eps-value").value));
  if (Number.isNaN(eps)) return;
  moveView(eps, endBeforeTyping);
  rememberView();
}

function finishTyping() {
  const text = byId("eps-value").value.trim();
  const eps = epsAt(view.ray, readDistance(text));
  endBeforeTyping = null;
  if (eps === view.eps) return;
  fillEpsBox();
  if (view.ray.curve && !Number.isNaN(eps)) return; // It has gone to the nearest frame.
  if (!Number.isNaN(eps)) showEpsProblem(`This ray runs from 0 to ${short(view.ray.eps_max)}.`);
  else if (text) showEpsProblem(`“${text}” is no distance. ${HOW_TO_WRITE_A_DISTANCE}`);
}

function stepByArrow(event) {
  const sign = { ArrowUp: 1, ArrowDown: -1 }[event.key];
  if (!sign) return;
  event.preventDefault();
  const { frames } = view.ray;
  if (frames) {
    const place = frames.indexOf(nearestFrame(view.ray, view.eps)) + sign;
    setEps(frames[clamp(place, 0, frames.length - 1)].eps);
    return;
  }
  const step = (view.ray.margin || view.ray.eps_max) / ARROW_STEPS_TO_THE_MARGIN;
  setEps(view.eps + sign * step);
}

function toggleWholeRange() {
  const end = byId("whole").checked ? view.ray.eps_max : usualEnd(view.ray);
  setEps(Math.min(view.eps, end), end);
}

// A small picture grows by a whole factor, so that its pixels stay square.
function enlarge() {
  const side = view.input.shape.at(-1);
  const factor = Math.max(1, Math.floor(ENLARGED_PIXELS / side));
  const borders = 2;
  byId("large").style.setProperty("--side", `${side * factor + borders}px`);
  byId("large-pictures").replaceChildren(...allTiles().map(asFigure));
  byId("large").showModal();
}

function setUpExplorer() {
  const hasPlanes = EXPLORER.rays.some((ray) => ray.plane);
  byId("ray").append(...EXPLORER.rays.map((ray) => element("option", {}, labelOfRay(ray))));
  byId("view").hidden = IS_TABLE;
  byId("features").hidden = !IS_TABLE;
  byId("enlarge").hidden = !EXPLORER.is_picture;
  byId("plane-part").hidden = !hasPlanes;
  byId("panels").classList.toggle("table", IS_TABLE);
  byId("panels").classList.toggle("no-plane", !hasPlanes);

  byId("ray").onchange = () => chooseRay(EXPLORER.rays[byId("ray").selectedIndex]);
  byId("eps").oninput = () => setEps((byId("eps").value / SLIDER_STEPS) * view.end);
  byId("eps-value").oninput = followTyping;
  byId("eps-value").onchange = finishTyping;
  byId("eps-value").onkeydown = stepByArrow;
  byId("whole").onchange = toggleWholeRange;
  byId("enlarge").onclick = enlarge;
  byId("close").onclick = () => byId("large").close();
  byId("all-features").onclick = () => {
    showsAllFeatures = !showsAllFeatures;
    showPoint();
  };

  // Plotly reports clicks only on a chart that it has drawn.
  Plotly.react("ladders", [], {}, PLOT_OPTIONS);
  byId("ladders").on("plotly_click", ({ points }) => setEps(epsAt(view.ray, points[0].x)));
  charts.set(byId("ladders"), () => ladderFigure(view, phoneScreen.matches));
  addressedParts.push({ id: "explorer", keys: ["ray"], show: showAddressedRay });
}

setUpExplorer();
