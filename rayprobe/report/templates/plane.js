// The classes on the plane that holds a ray and the way to the nearest boundary.

const PLANE_PIXELS = 560;
const PLANE_RAY_COLOUR = "#0067a3";
const PLANE_DASHES = [9, 7];
const PLANE_RADII = { crossing: 2.2, centre: 6, point: 11, halo: 14, arrow: 22 };
const MOST_CLASSES_IN_KEY = 10; // Colours repeat after that.
const WITH_PLANE = "with plane";

const planeBackdrops = new Map();

function levelsOf(hexColour) {
  return [1, 3, 5].map((start) => parseInt(hexColour.slice(start, start + 2), 16));
}

// The cells come as runs of a class's place and a length, from the bottom row up.
function paintedBackdrop({ runs, classes, side }) {
  const cells = new Uint16Array(side * side);
  let filled = 0;
  for (let run = 0; run < runs.length; run += 2) {
    cells.fill(runs[run], filled, filled + runs[run + 1]);
    filled += runs[run + 1];
  }
  const colours = classes.map(({ colour }) => levelsOf(colour));
  const canvas = element("canvas");
  paint(canvas, [side, side], (place) => {
    const row = side - 1 - Math.floor(place / side);
    return colours[cells[row * side + (place % side)]];
  });
  return canvas;
}

function planeBackdrop(plane) {
  if (!planeBackdrops.has(plane)) planeBackdrops.set(plane, paintedBackdrop(plane));
  return planeBackdrops.get(plane);
}

// The distance from the centre at which the ray leaves the square.
function edgeOf({ extent, angle }) {
  return extent / Math.max(Math.abs(Math.cos(angle)), Math.abs(Math.sin(angle)));
}

function isPastEdge(plane, eps) {
  return eps * plane.stride > edgeOf(plane);
}

function pixelAt(plane, angle, distance) {
  const half = PLANE_PIXELS / 2;
  const radius = (half * distance) / plane.extent;
  return [half + radius * Math.cos(angle), half - radius * Math.sin(angle)];
}

function drawDot(context, pixel, radius, colour) {
  context.beginPath();
  context.arc(...pixel, radius, 0, 2 * Math.PI);
  context.fillStyle = colour;
  context.fill();
}

function drawSpoke(context, plane, angle, colour, dashes) {
  context.beginPath();
  context.setLineDash(dashes);
  context.strokeStyle = colour;
  context.lineWidth = 3;
  context.moveTo(...pixelAt(plane, angle, 0));
  context.lineTo(...pixelAt(plane, angle, 2 * plane.extent));
  context.stroke();
}

// It stands for a point that has left the picture, with its tip on the edge.
function drawArrowAtEdge(context, plane) {
  const size = PLANE_RADII.arrow;
  context.save();
  context.translate(...pixelAt(plane, plane.angle, edgeOf(plane)));
  context.rotate(-plane.angle);
  context.beginPath();
  context.moveTo(0, 0);
  context.lineTo(-2 * size, size);
  context.lineTo(-2 * size, -size);
  context.closePath();
  context.fillStyle = PLANE_RAY_COLOUR;
  context.fill();
  context.strokeStyle = "#fff";
  context.stroke();
  context.restore();
}

function drawPlane(canvas, plane, eps) {
  canvas.width = PLANE_PIXELS;
  canvas.height = PLANE_PIXELS;
  const context = canvas.getContext("2d");
  context.drawImage(planeBackdrop(plane), 0, 0, PLANE_PIXELS, PLANE_PIXELS);
  for (const [angle, distance] of plane.crossings) {
    drawDot(context, pixelAt(plane, angle, distance), PLANE_RADII.crossing, INK);
  }
  drawSpoke(context, plane, 0, INK, PLANE_DASHES);
  drawSpoke(context, plane, plane.angle, PLANE_RAY_COLOUR, []);
  drawDot(context, pixelAt(plane, 0, 0), PLANE_RADII.centre, INK);
  if (isPastEdge(plane, eps)) {
    drawArrowAtEdge(context, plane);
    return;
  }
  const point = pixelAt(plane, plane.angle, eps * plane.stride);
  drawDot(context, point, PLANE_RADII.halo, "#fff");
  drawDot(context, point, PLANE_RADII.point, PLANE_RAY_COLOUR);
}

// Each entry has a `name`. The one that counts the classes that are left out has no `colour`.
function planeKey({ classes }) {
  const entries = classes.slice(0, MOST_CLASSES_IN_KEY);
  const more = classes.length - entries.length;
  if (more) entries.push({ name: `and ${more} more, in the same colours` });
  return entries;
}

function aboutPlane(plane) {
  const degrees = Math.round((plane.angle * 180) / Math.PI);
  return (
    `The plane shows the classes up to ${short(plane.extent, 2)} (L2) from the input, at the ` +
    "centre. The dashed line points at the nearest boundary, and this ray (blue) runs " +
    `${degrees}° from it. Dots are crossings on ${plane.rays} rays, ${plane.proved} of them ` +
    "proved; between rays the picture is interpolated."
  );
}

// It is empty while the point lies in the picture.
function aboutEdge(plane, eps) {
  if (!isPastEdge(plane, eps)) return "";
  const last = short(edgeOf(plane) / plane.stride, 3);
  return `The point has left the plane at the arrow, where ε = ${last}.`;
}

function planeKeyEntry({ name, colour }) {
  if (!colour) return element("li", {}, name);
  const patch = element("span", { className: "patch" });
  patch.style.background = colour;
  return element("li", {}, patch, name);
}

function showPlane(plane) {
  byId("plane").hidden = !plane;
  if (plane) {
    byId("plane-legend").replaceChildren(...planeKey(plane).map(planeKeyEntry));
    byId("plane-about").textContent = aboutPlane(plane);
  } else {
    byId("plane-legend").replaceChildren();
    byId("plane-about").textContent =
      `This ray has no plane. Those marked “${WITH_PLANE}” in the list have one.`;
  }
}

function showPointOnPlane(plane, eps) {
  if (plane) drawPlane(byId("plane"), plane, eps);
  byId("plane-edge").textContent = plane ? aboutEdge(plane, eps) : "";
}
