// Adapts a Plotly figure to the width and the colours that it is shown in.

const INK = "#1d2433";
const MUTED = "#667085";
const GRID = "#eceef2";
const BLUE = "#0072b2";
const FONT = "system-ui, sans-serif";
// What takes the place of each colour on a dark page.
const DARK_COLOURS = new Map([
  [INK, "#e6e9ef"],
  [MUTED, "#a5aebc"],
  [GRID, "#2c3340"],
  [BLUE, "#4aa8e8"],
]);

// In pixels.
const NARROW_CHART = 500;
const ROOM_FOR_A_ROUND_TICK = 46;
const ROOM_FOR_A_POWER_OF_TEN = 56;
const ROOM_FOR_ROW_LABELS = 190;
const ROOM_FOR_NUMBERS = 80;

const ROUND_TICKS_IN_A_DECADE = 3; // 1, 2 and 5.
const LEAST_DECADES_FOR_ROUND_TICKS = 0.5;
const PLACE_TO_BREAK_A_LABEL = /^(.{8,16}[ :,_…])(?=.{5})/;

// A copy, as Plotly changes what it is given.
function inColours(figure, isDark) {
  return JSON.parse(JSON.stringify(figure), (key, value) => {
    if (!isDark || !key.endsWith("color")) return value;
    return DARK_COLOURS.get(value) ?? value;
  });
}

function valuesAlong(letter, traces) {
  const values = traces.flatMap((trace) => [trace[letter], trace.lowerfence, trace.upperfence]);
  return values.flat().filter((value) => Number.isFinite(value) && value > 0);
}

// Leaves a log axis only as many ticks as fit in `room`.
function thinTicks(axis, values, room) {
  const decades = Math.log10(Math.max(...values) / Math.min(...values));
  if (!(decades > LEAST_DECADES_FOR_ROUND_TICKS)) {
    delete axis.tickvals;
    Object.assign(axis, { nticks: 4, tickformat: ".3~g", minorloglabels: "complete" });
    return;
  }
  if (decades * ROUND_TICKS_IN_A_DECADE * ROOM_FOR_A_ROUND_TICK < room) return;
  const decadesPerTick = Math.ceil((decades * ROOM_FOR_A_POWER_OF_TEN) / room);
  axis.tickvals = axis.tickvals.filter((value) => {
    const place = Math.log10(value) / decadesPerTick;
    return Math.abs(place - Math.round(place)) < 1e-9;
  });
}

function roomAlong(letter, layout) {
  if (letter === "y") return 2 * layout.height; // A label is about half as high as it is wide.
  return layout.width - (layout.yaxis.ticktext ? ROOM_FOR_ROW_LABELS : ROOM_FOR_NUMBERS);
}

function fitAxis(letter, axis, { data, layout }) {
  axis.fixedrange = true;
  axis.automargin = true;
  axis.exponentformat = "e"; // Plotly would write 10µ and 1B.
  axis.ticklabelstandoff = 6; // Clear of a line on the axis, and of the other axis's label.
  if (axis.title?.text) axis.title.standoff = 8;
  if (axis.type === "category") axis.autotickangles = [0, -45, -90];
  if (axis.type === "log") thinTicks(axis, valuesAlong(letter, data), roomAlong(letter, layout));
  if (axis.ticktext && letter === "y" && layout.width < NARROW_CHART) {
    const inTwoLines = (label) => String(label).replace(PLACE_TO_BREAK_A_LABEL, "$1<br>");
    axis.ticktext = axis.ticktext.map(inTwoLines);
  }
}

function fitted(original, width, isDark) {
  const figure = inColours(original, isDark);
  const { layout } = figure;
  layout.width = width;
  layout.font.size = width < NARROW_CHART ? 11 : 12;
  for (const [key, axis] of Object.entries(layout)) {
    if (/^[xy]axis/.test(key)) fitAxis(key[0], axis, figure);
  }
  return figure;
}

function tracesInKey({ data, layout }) {
  if (layout.showlegend === false) return [];
  return data.filter((trace) => trace.name && trace.showlegend !== false);
}

// Plotly reads tags in its labels, so text is escaped for it.
function asMarkup(text) {
  return element("i", {}, text).innerHTML;
}

function asPlainText(markup) {
  return new DOMParser().parseFromString(markup, "text/html").body.textContent;
}
