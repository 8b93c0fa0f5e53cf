// Draws the page's charts, saves them, and draws them again when the page changes.

// The toolbar would offer to upload a chart, and its gestures would take over scrolling.
const PLOT_OPTIONS = {
  displayModeBar: false,
  showSendToCloud: false,
  plotlyServerURL: "",
  scrollZoom: false,
  doubleClick: false,
};
const CLEAR = "rgba(0,0,0,0)";
const LINE_STYLES = { dot: "dotted", dash: "dashed", dashdot: "dashed", longdash: "dashed" };

// In pixels.
const PRINT_WIDTH = 660;
const ROOM_FOR_LABELS = 36; // Those of budgets stand above the plot.
const SAVED_CHART_WIDTH = 1000;
const SAVED_TITLE_HEIGHT = 64;
const SAVED_AXIS_HEIGHT = 55;
const SAVED_KEY_LINE = 22;

const darkScreen = matchMedia("screen and (prefers-color-scheme: dark)");
// For each chart's element, a function that gives its figure.
const charts = new Map();
let isPrinting = false;

function isDarkPage() {
  return darkScreen.matches && !isPrinting;
}

function keyEntry(trace) {
  const mark = element("span");
  if (trace.marker?.symbol === "circle-open") mark.className = "ring";
  else mark.style.borderTopStyle = LINE_STYLES[trace.line?.dash] ?? "solid";
  mark.style.borderColor = trace.line?.color ?? trace.marker?.color;
  return element("li", {}, mark, asPlainText(trace.name));
}

function widthOf(div) {
  if (isPrinting) return PRINT_WIDTH;
  // A folded chart has no width of its own yet.
  return (div.closest("details") ?? div.parentElement).clientWidth;
}

// The key is the page's own list, as Plotly's would not wrap on a narrow screen.
function drawChart(div) {
  if (!widthOf(div)) return; // It is hidden, and is drawn when it is shown.
  const figure = fitted(charts.get(div)(), widthOf(div), isDarkPage());
  const key = div.parentElement.querySelector(".legend");
  key.replaceChildren(...tracesInKey(figure).map(keyEntry));
  const top = figure.layout.annotations?.length ? ROOM_FOR_LABELS : 12;
  Object.assign(figure.layout, {
    showlegend: false,
    dragmode: false,
    paper_bgcolor: CLEAR,
    plot_bgcolor: CLEAR,
    margin: { l: 10, r: 22, t: top, b: 10 },
  });
  Plotly.react(div, figure.data, figure.layout, PLOT_OPTIONS);
}

function redrawCharts() {
  for (const div of charts.keys()) drawChart(div);
}

// Away from the page, a chart has a white ground, and a key of its own that is never cut short.
function standingAlone(original, width) {
  const figure = fitted(original, width, false);
  const { layout } = figure;
  const keyHeight = SAVED_KEY_LINE * tracesInKey(figure).length + SAVED_AXIS_HEIGHT;
  layout.height = Math.max(layout.height, keyHeight) + SAVED_TITLE_HEIGHT;
  layout.legend = { orientation: "v", x: 1.02, y: 1, yanchor: "top", tracegroupgap: 0 };
  layout.margin = { l: 70, r: 20, t: SAVED_TITLE_HEIGHT, b: SAVED_AXIS_HEIGHT };
  return figure;
}

function imageOf(figure, options) {
  const { width, height } = figure.layout;
  return Plotly.toImage(figure, { width, height, ...options });
}

async function saveChart(name, title) {
  const subject = document.querySelector("h1").textContent;
  const figure = standingAlone(PLOTS[name], SAVED_CHART_WIDTH);
  const text = asMarkup(`${subject}: ${title}`);
  figure.layout.title = { text, font: { size: 15 }, y: 1, yanchor: "top", pad: { t: 10 } };
  download(await imageOf(figure, { format: "svg" }), subject, `${name}.svg`);
}

for (const [name, figure] of Object.entries(PLOTS)) {
  const div = byId(`plot-${name}`);
  if (!div) continue;
  charts.set(div, () => figure);
  drawChart(div);
  const title = div.ariaLabel;
  const properties = { className: "plain", ariaLabel: `Save the chart: ${title}` };
  div.after(button("Save chart", () => saveChart(name, title), properties));
}

darkScreen.addEventListener("change", redrawCharts);

// A phone changes the height whenever its address bar moves, which needs no new drawing.
let pageWidth = innerWidth;
addEventListener("resize", () => {
  if (innerWidth !== pageWidth) redrawCharts();
  pageWidth = innerWidth;
});

let foldedParts = [];
addEventListener("beforeprint", () => {
  foldedParts = [...document.querySelectorAll("details:not([open])")];
  for (const part of foldedParts) part.open = true;
  isPrinting = true;
  redrawCharts();
});
addEventListener("afterprint", () => {
  for (const part of foldedParts) part.open = false;
  isPrinting = false;
  redrawCharts();
});
