// The ray explorer. The class comes from the list of crossings, so it is right however narrow a stretch is.

const byId = (id) => document.getElementById(id);
const asText = (text) => element("i", {}, text).innerHTML; // Plotly reads tags in its labels.
const TAPS = EXPLORER.rungs.length - 1;
const state = { ray: null, x: null, u: null, eps: 0, end: 1, shapes: [] };

const margin = (ray) => ray.stretches[1]?.from;
const stretchAt = (ray, eps) => ray.stretches.findLastIndex((stretch, i) => i === 0 || stretch.from < eps);
const stretchEnd = (ray, i) => ray.stretches[i + 1]?.from ?? ray.eps_max;

function nearestPoint(ray, eps) {
  const stretch = stretchAt(ray, eps);
  const gaps = ray.eps.map((at) => (stretchAt(ray, at) === stretch ? Math.abs(at - eps) : Infinity));
  return gaps.indexOf(Math.min(...gaps));
}

function setEps(eps) {
  const { ray, x, u } = state;
  state.eps = eps = Math.min(Math.max(eps, 0), ray.eps_max);
  if (eps > state.end) {
    byId("whole").checked = true;
    drawLadders();
  }
  byId("eps").value = (1000 * eps) / state.end;
  if (document.activeElement !== byId("eps-value")) byId("eps-value").value = short(eps, 7);
  const [low, high] = EXPLORER.clip ?? [-Infinity, Infinity];
  drawInput(byId("perturbed"), x, x.values.map((v, i) => Math.min(Math.max(v + eps * u.values[i], low), high)));

  const stretch = ray.stretches[stretchAt(ray, eps)];
  byId("class").textContent = stretch.name;
  byId("class").className = stretch.original ? "" : "flipped";
  const point = nearestPoint(ray, eps);
  const depth = ray.depth[point];
  const where = `scanned at ε = ${short(ray.eps[point], 5)}`;
  const answer = depth === null ? "Never locks" : `Depth ${depth}: locks at ${EXPLORER.rungs[depth]}`;
  byId("depth").replaceChildren(...(TAPS ? [answer, element("span", { className: "caption" }, element("br"), where)] : []));
  const cursor = { type: "line", x0: eps, x1: eps, yref: "paper", y0: 0, y1: 1, line: { color: "#0072b2", width: 2 } };
  Plotly.relayout("ladders", { shapes: [...state.shapes, cursor] });
}

function visibleRange(ray, rungs) {
  const last = ray.eps.findLastIndex((eps) => eps <= state.end);
  const values = rungs.flatMap((rung) => rung.slice(0, last + 1)).filter((value) => value !== null);
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  return [low - 0.05 * (high - low), high + 0.05 * (high - low)];
}

function drawLadders() {
  const { ray } = state;
  const near = Math.max(2 * (margin(ray) ?? Infinity), 1.2 * (ray.why.includes("entrant") ? stretchEnd(ray, 1) : 0));
  state.end = byId("whole").checked ? ray.eps_max : Math.min(ray.eps_max, near);
  const rungs = (ladder, yaxis) =>
    ladder.map((y, i) => ({
      x: ray.eps, y, yaxis, mode: "lines", name: asText(EXPLORER.rungs[i]), legendgroup: i, showlegend: yaxis === "y",
      line: { color: EXPLORER.colours[i], width: i === TAPS ? 2.6 : 1.4 },
    }));
  const staircase = {
    x: ray.eps, y: ray.depth.map((depth) => depth ?? TAPS), yaxis: "y3", mode: "lines", name: "depth",
    showlegend: false, line: { shape: "hv", color: "#111", width: 2 },
  };
  const ticks = [...Array(TAPS).keys()].filter((i) => i % Math.ceil(TAPS / 4) === 0 && i < TAPS - Math.floor(TAPS / 6));
  const axis = (text, domain, more) => ({ title: { text }, domain, gridcolor: "#eceef2", zerolinecolor: "#667085", ...more });
  state.shapes = ray.stretches.flatMap((stretch, i) => stretch.original ? [] : [{
    type: "rect", x0: stretch.from, x1: stretchEnd(ray, i), yref: "paper", y0: 0, y1: 1, layer: "below",
    fillcolor: "rgba(213, 94, 0, 0.09)", line: { color: "rgba(213, 94, 0, 0.55)", width: 1 },
  }]);
  const layout = {
    height: 540, margin: { l: 84, r: 10, t: 10, b: 42 }, hovermode: "closest",
    font: { family: "system-ui, sans-serif", size: 12, color: "#1d2433" }, legend: { tracegroupgap: 0 },
    xaxis: { title: { text: "ε" }, range: [0, state.end], anchor: TAPS ? "y3" : "y2", gridcolor: "#eceef2" },
    yaxis: axis("frozen γ", TAPS ? [0.63, 1] : [0.52, 1], { range: visibleRange(ray, ray.frozen) }),
    yaxis2: axis("moving γ", TAPS ? [0.26, 0.6] : [0, 0.48], { range: visibleRange(ray, ray.moving) }),
    yaxis3: axis("depth", [0, 0.22], {
      range: [-0.5, TAPS + 0.5], zeroline: false, tickvals: [...ticks, TAPS], ticktext: [...ticks, "never locks"],
    }),
  };
  const traces = [...rungs(ray.frozen, "y"), ...rungs(ray.moving, "y2"), ...(TAPS ? [staircase] : [])];
  Plotly.react("ladders", traces, layout, PLOT_OPTIONS);
}

function describe(ray) {
  const flip = margin(ray) === undefined ? `No flip up to ε = ${ray.eps_max}` : `First flip at ε = ${short(margin(ray), 6)}`;
  const nearest = ray.nearest === null ? "" : ` The nearest boundary is at most ${short(ray.nearest, 3)} away.`;
  const later = ray.crossings_proved || margin(ray) === undefined ? "" : " Later crossings are those that the scan saw.";
  return `${flip} (${ray.guarantee}).${nearest}${later} ${ray.path ?? ""}`;
}

function showRay(ray) {
  Object.assign(state, { ray, x: decode(ray.x), u: decode(ray.u) });
  const parts = [thumbnail("x", drawInput, ray.x), thumbnail("u", drawSigned, ray.u)];
  byId("parts").replaceChildren(...parts, ...(ray.map ? [thumbnail("map", drawSigned, ray.map)] : []));
  byId("about").textContent = describe(ray);
  const inside = (i) => {
    const { from } = ray.stretches[i];
    return from + Math.min((stretchEnd(ray, i) - from) / 2, 0.002 * from);
  };
  byId("crossings").replaceChildren(
    ...ray.stretches.map(({ from, name }, i) =>
      element("button", { onclick: () => setEps(inside(i)) }, i ? `${short(from, 6)} → ${name}` : `start: ${name}`)),
  );
  drawLadders();
  setEps(margin(ray) === undefined ? 0 : inside(1));
}

byId("ray").append(
  ...EXPLORER.rays.map(({ why, direction, sample, draw, stretches }) =>
    element("option", {}, `${direction}, ${why}: sample ${sample}${draw ? `, draw ${draw}` : ""}, class ${stretches[0].name}`)),
);
byId("ray").onchange = () => showRay(EXPLORER.rays[byId("ray").selectedIndex]);
byId("eps").oninput = () => setEps((byId("eps").value / 1000) * state.end);
byId("eps-value").oninput = () => setEps(Number(byId("eps-value").value));
byId("whole").onchange = () => {
  drawLadders();
  setEps(Math.min(state.eps, state.end));
};
showRay(EXPLORER.rays[0]);
byId("ladders").on("plotly_click", ({ points }) => setEps(points[0].x));
