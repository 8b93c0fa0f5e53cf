// The ray explorer. The class comes from the list of crossings, so it is right however narrow a stretch is.

const asText = (text) => element("i", {}, text).innerHTML; // Plotly reads tags in its labels.
const TAPS = EXPLORER.rungs.length - 1;
const IS_TABLE = EXPLORER.shape.length === 1;
const state = { ray: null, x: null, u: null, now: null, eps: 0, end: 1, shapes: [] };

const keyOfRay = ({ sample, direction, draw }) => `${sample}:${direction}:${draw}`;
const stretchAt = (ray, eps) => ray.stretches.findLastIndex((stretch, i) => i === 0 || stretch.from < eps);
const stretchEnd = (ray, i) => ray.stretches[i + 1]?.from ?? ray.eps_max;

function nearestPoint(ray, eps) {
  const stretch = stretchAt(ray, eps);
  const gaps = ray.eps.map((at) => (stretchAt(ray, at) === stretch ? Math.abs(at - eps) : Infinity));
  return gaps.indexOf(Math.min(...gaps));
}

function pointAt(eps) {
  const own = EXPLORER.per_feature;
  const [low, high] = EXPLORER.clip ?? [-Infinity, Infinity];
  return state.x.values.map((v, i) => Math.min(Math.max(v + eps * state.u.values[i], own?.low?.[i] ?? low), own?.high?.[i] ?? high));
}

function pictures(whole) {
  const { ray, x, u, now, eps } = state;
  const change = eps ? { shape: u.shape, values: now.map((value, i) => value - x.values[i]) } : u;
  return [
    thumbnail("the input", drawInput, x),
    keyed(eps ? "the change" : "the direction", change, 1),
    ...(ray.map ? [keyed("attribution map", decode(ray.map))] : []),
    ...(whole ? [thumbnail(`changed: ${byId("class").textContent}`, (canvas) => drawInput(canvas, x, now))] : []),
  ];
}

// While a number is being typed, the box is left alone unless the view cannot go there.
function setEps(wanted, { typed = false, remember = true } = {}) {
  const { ray, x } = state;
  const eps = (state.eps = Math.min(Math.max(wanted || 0, 0), ray.eps_max));
  if (eps > state.end) {
    byId("whole").checked = true;
    drawLadders();
  }
  byId("eps").value = (1000 * eps) / state.end;
  byId("eps").ariaValueText = short(eps);
  if (!typed || eps !== wanted) byId("eps-value").value = short(eps, 7);

  const stretch = ray.stretches[stretchAt(ray, eps)];
  byId("class").textContent = stretch.name;
  byId("class").className = stretch.original ? "" : "flipped";
  state.now = pointAt(eps);
  drawInput(byId("perturbed"), x, state.now);
  if (IS_TABLE) byId("features").replaceChildren(...featureTable(x.values, state.now));
  else byId("parts").replaceChildren(...pictures());
  if (ray.plane) drawPlane(byId("plane"), ray.plane, eps);

  const point = nearestPoint(ray, eps);
  const depth = ray.depth[point];
  const doubt = depth > 0 && ray.unreadable[depth - 1] ? ", but the layer before is unreadable" : "";
  const answer = depth === null ? "· Never locks: at this ε the last probe disagrees" : `· Depth ${depth}: the probes agree from ${EXPLORER.rungs[depth]} on${doubt}`;
  byId("depth").textContent = TAPS ? `${answer} (read at ε = ${short(ray.eps[point], 5)})` : "";
  const cursor = { type: "line", x0: eps, x1: eps, yref: "paper", y0: 0, y1: 1, line: { color: "#0072b2", width: 2 } };
  charts.get(byId("ladders")).layout.shapes = [...state.shapes, cursor];
  Plotly.relayout("ladders", { shapes: [...state.shapes, cursor] });
  if (remember) address.set({ ray: keyOfRay(ray), eps, whole: byId("whole").checked ? 1 : null });
}

function visibleRange(ray, rungs) {
  const last = ray.eps.findLastIndex((eps) => eps <= state.end);
  const values = rungs.flatMap((rung) => rung.slice(0, last + 1)).filter((value) => value !== null);
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  return [low - 0.05 * (high - low), high + 0.05 * (high - low)];
}

function drawLadders() {
  const { ray } = state;
  const near = Math.max(2 * (ray.margin ?? Infinity), 1.2 * (ray.why.includes("comes back") ? stretchEnd(ray, 1) : 0));
  state.end = byId("whole").checked ? ray.eps_max : Math.min(ray.eps_max, near);
  const rungs = (ladder, yaxis) =>
    ladder.map((y, i) => ({
      x: ray.eps, y, yaxis, mode: "lines", name: asText(EXPLORER.rungs[i]) + (ray.unreadable[i] ? " (unreadable)" : ""), legendgroup: i, showlegend: yaxis === "y",
      line: { color: EXPLORER.colours[i], width: i === TAPS ? 2.6 : 1.4, dash: ray.unreadable[i] ? "dot" : "solid" },
    }));
  const staircase = {
    x: ray.eps, y: ray.depth.map((depth) => depth ?? TAPS), yaxis: "y3", mode: "lines", name: "depth",
    showlegend: false, line: { shape: "hv", color: "#1d2433", width: 2 },
  };
  const ticks = [...Array(TAPS).keys()].filter((i) => i % Math.ceil(TAPS / 4) === 0 && i < TAPS - Math.floor(TAPS / 6));
  const axis = (text, domain, more) => ({ title: { text }, domain, gridcolor: "#eceef2", zerolinecolor: "#667085", ...more });
  state.shapes = ray.stretches.flatMap((stretch, i) => stretch.original ? [] : [{
    type: "rect", x0: stretch.from, x1: stretchEnd(ray, i), yref: "paper", y0: 0, y1: 1, layer: "below",
    fillcolor: "rgba(213, 94, 0, 0.09)", line: { color: "rgba(213, 94, 0, 0.55)", width: 1 },
  }]);
  const layout = {
    height: TAPS ? 500 : 380, margin: { l: 84, r: 10, t: 10, b: 42 }, hovermode: "closest",
    font: { family: "system-ui, sans-serif", size: 12, color: "#1d2433" }, legend: { tracegroupgap: 0 },
    xaxis: { title: { text: `ε (${EXPLORER.norm})` }, range: [0, state.end], anchor: TAPS ? "y3" : "y2", gridcolor: "#eceef2" },
    yaxis: axis("lead of first class", TAPS ? [0.63, 1] : [0.52, 1], { range: visibleRange(ray, ray.frozen) }),
    yaxis2: axis("lead of current class", TAPS ? [0.26, 0.6] : [0, 0.48], { range: visibleRange(ray, ray.moving) }),
    yaxis3: axis("depth", [0, 0.22], {
      range: [-0.5, TAPS + 0.5], zeroline: false, tickvals: [...ticks, TAPS], ticktext: [...ticks, "never"],
    }),
  };
  const traces = [...rungs(ray.frozen, "y"), ...rungs(ray.moving, "y2"), ...(TAPS ? [staircase] : [])];
  draw(byId("ladders"), { data: traces, layout });
}

const GUARANTEES = {
  proved: "proved: there is no earlier flip on this ray",
  located: "located: exact, but an earlier flip may exist",
  bracketed: "bracketed: an earlier flip may exist",
};

function describe(ray) {
  const way = ray.is_path ? `, ${Math.round((100 * ray.margin) / ray.eps_max)}% of the way` : "";
  const none = ray.is_path ? "It survives the whole path" : `No flip up to ε = ${short(ray.eps_max)}`;
  const flip = ray.margin === null ? `${none} (${ray.guarantee === "proved" ? "proved" : "none was seen"})` : `First flip at ε = ${short(ray.margin, 6)}${way} (${GUARANTEES[ray.guarantee]})`;
  const nearest = ray.nearest === null ? "" : ` The nearest boundary is at most ${short(ray.nearest, 3)} away.`;
  const later = ray.crossings_proved || ray.margin === null ? "" : " Later changes of class are those that were seen.";
  return `${flip}.${nearest}${later} ${ray.path ?? ""}`;
}

function justInside(ray, stretch) {
  const { from } = ray.stretches[stretch];
  return from + Math.min((stretchEnd(ray, stretch) - from) / 2, 0.002 * from);
}

function showRay(ray, { eps = null, whole = false, remember = true } = {}) {
  Object.assign(state, { ray, x: decode(ray.x), u: decode(ray.u) });
  byId("ray").selectedIndex = EXPLORER.rays.indexOf(ray);
  byId("whole").checked = whole;
  byId("about").textContent = describe(ray);
  const [shown, own] = [ray.x.shape, EXPLORER.shape].map((shape) => shape.slice(-2).join(" × "));
  byId("size").textContent = ray.x.shape.length < 2 || shown === own ? "" : `A preview of ${shown}, averaged down from ${own}.`;
  byId("crossings").replaceChildren(
    ...ray.stretches.map(({ from, name }, i) =>
      element("button", { type: "button", onclick: () => setEps(justInside(ray, i)) }, i ? `${short(from, 6)} → ${name}` : `start: ${name}`)),
  );
  showPlane(ray.plane);
  drawLadders();
  const flipped = ray.stretches.findIndex((stretch, i) => i && stretch.from >= ray.margin);
  setEps(eps ?? (ray.margin === null || flipped < 0 ? 0 : justInside(ray, flipped)), { remember });
}

function showAddressedRay() {
  const ray = EXPLORER.rays.find((one) => keyOfRay(one) === address.get("ray"));
  const eps = ray && address.get("eps") !== null ? Number(address.get("eps")) : null;
  showRay(ray ?? EXPLORER.rays[0], { eps, whole: Boolean(ray && address.get("whole")), remember: false });
  if (ray) byId("explorer").scrollIntoView();
}

byId("ray").append(
  ...EXPLORER.rays.map(({ why, direction, sample, draw, stretches, margin, plane }) => {
    const flip = margin === null ? "no flip" : `ε ${short(margin, 3)}`;
    return element("option", {}, `${direction}, ${why.join(", ")}: sample ${sample}${draw ? `, draw ${draw}` : ""}, class ${stretches[0].name}, ${flip}${plane ? ", with plane" : ""}`);
  }),
);
byId("view").hidden = IS_TABLE;
byId("enlarge").hidden = EXPLORER.rays[0].x.shape.length < 2;
document.querySelector(".explorer").classList.toggle("table", IS_TABLE);
if (!EXPLORER.rays.some((ray) => ray.plane)) document.querySelector(".explorer .chart").classList.add("wide");

byId("ray").onchange = () => showRay(EXPLORER.rays[byId("ray").selectedIndex]);
byId("eps").oninput = () => setEps((byId("eps").value / 1000) * state.end);
byId("eps-value").oninput = ({ target }) => target.value !== "" && setEps(Number(target.value), { typed: true });
byId("eps-value").onchange = () => setEps(state.eps);
byId("eps-value").onkeydown = (event) => {
  const sign = { ArrowUp: 1, ArrowDown: -1 }[event.key];
  if (!sign) return;
  event.preventDefault();
  setEps(state.eps + (sign * (state.ray.margin ?? state.ray.eps_max)) / 50);
};
byId("whole").onchange = () => {
  drawLadders();
  setEps(Math.min(state.eps, state.end));
};
byId("enlarge").onclick = () => {
  const side = state.x.shape.at(-1);
  byId("large").style.setProperty("--side", `${side * Math.max(1, Math.floor(340 / side)) + 2}px`);
  byId("large").firstElementChild.replaceChildren(...pictures(true));
  byId("large").showModal();
};
byId("large").lastElementChild.onclick = () => byId("large").close();
addEventListener("hashchange", showAddressedRay);
showAddressedRay();
byId("ladders").on("plotly_click", ({ points }) => setEps(points[0].x));
