// The chart of one ray: both of its ladders and its depth, on one axis.

const TAPS = EXPLORER.rungs.length - 1;
const DEPTH_TICKS = 4;
// No tick lies in this share of the taps before "never", whose label it would touch.
const SHARE_CLEAR_OF_NEVER = 0.2;
const RANGE_PADDING = 0.05;
const OTHER_CLASS = { fill: "rgba(213, 94, 0, 0.09)", edge: "rgba(213, 94, 0, 0.55)" };
const FULL_HEIGHT = { yref: "paper", y0: 0, y1: 1 };
// The heights are in pixels, and each panel has a stretch of them from the bottom up.
const PANELS = TAPS
  ? { height: 500, onPhone: 330, frozen: [0.63, 1], moving: [0.26, 0.6], depth: [0, 0.22] }
  : { height: 380, onPhone: 280, frozen: [0.52, 1], moving: [0, 0.48] };

EXPLORER.colours.slice(0, TAPS).forEach((colour, tap) => {
  DARK_COLOURS.set(colour, EXPLORER.dark_colours[tap]);
});

function rungTraces(ray, ladder, yaxis) {
  return ladder.map((leads, rung) => {
    const isUnreadable = ray.unreadable[rung];
    const name = asMarkup(EXPLORER.rungs[rung]);
    return {
      x: ray.eps.map((eps) => strengthAt(ray, eps)),
      y: leads,
      connectgaps: true, // Only the model's own lead is known at a crossing.
      yaxis,
      mode: "lines",
      name: isUnreadable ? `${name} (unreadable)` : name,
      legendgroup: rung,
      showlegend: yaxis === "y",
      line: {
        color: EXPLORER.colours[rung],
        width: rung === TAPS ? 2.6 : 1.4,
        dash: isUnreadable ? "dot" : "solid",
      },
    };
  });
}

// Where the probes never lock, it is drawn one step past the deepest.
function depthTrace(ray) {
  const edges = [...ray.depths.map((step) => step.from), ray.eps_max];
  const heights = ray.depths.map((step) => (step.read_at === null ? null : (step.depth ?? TAPS)));
  return {
    x: edges.flatMap((eps) => Array(2).fill(strengthAt(ray, eps))).slice(1, -1),
    y: heights.flatMap((height) => [height, height]),
    yaxis: "y3",
    mode: "lines",
    name: "depth",
    showlegend: false,
    line: { color: INK, width: 2 },
  };
}

function ladderAxis(title, properties) {
  return { title: { text: title }, gridcolor: GRID, zerolinecolor: MUTED, ...properties };
}

function depthAxis() {
  const ticks = [];
  const end = TAPS - Math.floor(TAPS * SHARE_CLEAR_OF_NEVER);
  for (let tick = 0; tick < end; tick += Math.ceil(TAPS / DEPTH_TICKS)) ticks.push(tick);
  return ladderAxis("depth", {
    domain: PANELS.depth,
    range: [-0.5, TAPS + 0.5],
    zeroline: false,
    tickvals: [...ticks, TAPS],
    ticktext: [...ticks, "never"],
  });
}

// The line to the first point past the `end` is in view as far as that end.
function leadsInView(ray, rung, end) {
  const points = ray.eps.map((eps, place) => ({ eps, lead: rung[place] }));
  const known = points.filter(({ lead }) => lead !== null);
  const leads = known.filter(({ eps }) => eps <= end).map(({ lead }) => lead);
  const [last, next] = [known[leads.length - 1], known[leads.length]];
  if (!last || !next) return leads;
  const share = (end - last.eps) / (next.eps - last.eps);
  return [...leads, last.lead + share * (next.lead - last.lead)];
}

function leadRange(ray, ladder, end) {
  const leads = ladder.flatMap((rung) => leadsInView(ray, rung, end));
  const low = Math.min(0, ...leads);
  const high = Math.max(0, ...leads);
  const padding = RANGE_PADDING * (high - low);
  return [low - padding, high + padding];
}

// The stretches of other classes, and a line at the present ε.
function ladderShapes(ray, eps) {
  const shapes = [];
  ray.stretches.forEach((stretch, place) => {
    if (stretch.original) return;
    shapes.push({
      type: "rect",
      x0: strengthAt(ray, stretch.from),
      x1: strengthAt(ray, stretchEnd(ray, place)),
      ...FULL_HEIGHT,
      layer: "below",
      fillcolor: OTHER_CLASS.fill,
      line: { color: OTHER_CLASS.edge, width: 1 },
    });
  });
  const x = strengthAt(ray, eps);
  shapes.push({ type: "line", x0: x, x1: x, ...FULL_HEIGHT, line: { color: BLUE, width: 2 } });
  return shapes;
}

function ladderFigure({ ray, eps, end }, isOnPhone) {
  const data = [...rungTraces(ray, ray.frozen, "y"), ...rungTraces(ray, ray.moving, "y2")];
  const lead = isOnPhone ? "" : "lead of ";
  const layout = {
    height: isOnPhone ? PANELS.onPhone : PANELS.height,
    hovermode: "closest",
    font: { family: FONT, color: INK },
    shapes: ladderShapes(ray, eps),
    xaxis: ladderAxis(asMarkup(axisTitle(ray)), {
      range: [strengthAt(ray, 0), strengthAt(ray, end)],
      anchor: TAPS ? "y3" : "y2",
    }),
    yaxis: ladderAxis(`${lead}first class`, {
      domain: PANELS.frozen,
      range: leadRange(ray, ray.frozen, end),
    }),
    yaxis2: ladderAxis(`${lead}current class`, {
      domain: PANELS.moving,
      range: leadRange(ray, ray.moving, end),
    }),
  };
  if (TAPS) {
    data.push(depthTrace(ray));
    layout.yaxis3 = depthAxis();
  }
  return { data, layout };
}
