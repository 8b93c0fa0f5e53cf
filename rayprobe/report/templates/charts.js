// Draws the charts to fit the page and its colours, and keeps the page's state in its address.

const byId = (id) => document.getElementById(id);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function short(value, digits = 4) {
  return String(Number(value.toPrecision(digits)));
}

const address = {
  get: (key) => new URLSearchParams(location.hash.slice(1)).get(key),
  pending: {},
  // Browsers limit how often the address may change, so a drag is written once it pauses.
  set(values) {
    Object.assign(this.pending, values);
    if (this.timer) return;
    this.write();
    this.timer = setTimeout(() => ((this.timer = null), this.write()), 150);
  },
  write() {
    if (!Object.keys(this.pending).length) return;
    const all = new URLSearchParams(location.hash.slice(1));
    for (const [key, value] of Object.entries(this.pending)) value === "" || value === null ? all.delete(key) : all.set(key, value);
    this.pending = {};
    history.replaceState(null, "", `#${all}`);
  },
};
addEventListener("hashchange", () => (address.pending = {}));
addEventListener("beforeunload", () => address.write());

function download(url, ...nameParts) {
  const name = nameParts.join("-").replace(/[^\p{L}\p{N}._]+/gu, "-").replace(/^[-.]+/, "");
  element("a", { href: url, download: name }).click();
}

// The toolbar would offer to upload a chart, and its gestures would take over scrolling.
const PLOT_OPTIONS = { displayModeBar: false, showSendToCloud: false, plotlyServerURL: "", scrollZoom: false, doubleClick: false };
const DARK = { "#1d2433": "#e6e9ef", "#eceef2": "#2c3340", "#667085": "#a5aebc", "#0072b2": "#4aa8e8" };
const darkScreen = matchMedia("screen and (prefers-color-scheme: dark)");
const PRINT_WIDTH = 660;
let printing = false;
const charts = new Map();

const plainText = (markup) => new DOMParser().parseFromString(markup, "text/html").body.textContent;

function keyOf(name, colour, dash) {
  const line = element("span");
  Object.assign(line.style, { borderTopColor: colour, borderTopStyle: { dot: "dotted", dash: "dashed" }[dash] ?? "solid" });
  return element("li", {}, line, name);
}

function widthOf(div) {
  if (printing) return PRINT_WIDTH;
  // A folded chart has no width of its own yet.
  return (div.closest("details") ?? div.parentElement).clientWidth;
}

function thinTicks(axis, values, room) {
  const shown = values.filter((value) => value > 0 && Number.isFinite(value));
  const decades = Math.log10(Math.max(...shown) / Math.min(...shown));
  if (!(decades > 0.5)) return Object.assign(axis, { tickvals: undefined, nticks: 4, tickformat: ".3~g", minorloglabels: "complete" });
  if (3 * decades * 46 < room) return axis;
  const every = Math.ceil((decades * 56) / room);
  axis.tickvals = axis.tickvals.filter((value) => Math.abs(Math.log10(value) / every - Math.round(Math.log10(value) / every)) < 1e-9);
}

function draw(div, figure) {
  charts.set(div, figure);
  const dark = darkScreen.matches && !printing;
  const { data, layout } = JSON.parse(JSON.stringify(figure).replace(/"(#[0-9a-f]{6})"/g, (all, colour) => (dark && DARK[colour] ? `"${DARK[colour]}"` : all)));
  const width = widthOf(div);
  const named = data.filter((trace) => layout.showlegend !== false && trace.name && trace.showlegend !== false);
  div.previousElementSibling.replaceChildren(
    ...named.map((trace) => keyOf(plainText(trace.name), trace.line?.color ?? trace.marker?.color, trace.line?.dash)),
  );
  const clear = "rgba(0,0,0,0)";
  Object.assign(layout, { width, showlegend: false, dragmode: false, paper_bgcolor: clear, plot_bgcolor: clear });
  layout.margin = { l: 10, r: 22, t: 12, b: 10 };
  layout.font.size = width < 500 ? 11 : 12;
  for (const [key, axis] of Object.entries(layout).filter(([key]) => /^[xy]axis/.test(key))) {
    Object.assign(axis, { fixedrange: true, automargin: true });
    axis.ticklabelstandoff = 6; // Clear of a line on the axis, and of the other axis's label.
    if (axis.title?.text) axis.title.standoff = 8;
    if (axis.type === "category") axis.autotickangles = [0, -45, -90];
    const values = data.flatMap((trace) => [trace[key[0]], trace.lowerfence, trace.upperfence].flat()).filter((value) => typeof value === "number");
    if (axis.type === "log") thinTicks(axis, values, key[0] === "x" ? width - (layout.yaxis.ticktext ? 190 : 80) : 2 * layout.height);
    if (axis.ticktext && key[0] === "y" && width < 500) {
      axis.ticktext = axis.ticktext.map((label) => String(label).replace(/^(.{8,16}[ :,_…])(?=.{5})/, "$1<br>"));
    }
  }
  return Plotly.react(div, data, layout, PLOT_OPTIONS);
}

const redraw = () => charts.forEach((figure, div) => draw(div, figure));

for (const [name, figure] of Object.entries(PLOTS)) {
  const div = byId(`plot-${name}`);
  if (!div) continue;
  draw(div, figure);
  const save = async () => {
    const url = await Plotly.toImage(structuredClone(figure), { format: "svg", width: 900, height: figure.layout.height + 40 });
    download(url, document.querySelector("h1").textContent, `${name}.svg`);
  };
  div.after(element("button", { type: "button", className: "plain", onclick: save, ariaLabel: `Save the chart: ${div.ariaLabel}` }, "Save chart"));
}

darkScreen.addEventListener("change", redraw);
let pageWidth = innerWidth;
addEventListener("resize", () => {
  if (innerWidth !== pageWidth) redraw();
  pageWidth = innerWidth;
});
let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open])")];
  folded.forEach((part) => (part.open = true));
  printing = true;
  redraw();
});
addEventListener("afterprint", () => {
  folded.forEach((part) => (part.open = false));
  printing = false;
  redraw();
});
