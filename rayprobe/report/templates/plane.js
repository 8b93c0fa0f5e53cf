// The map of classes on the plane that holds a ray and the way to the nearest boundary.

const PLANE_PIXELS = 560;
const planeBackdrops = new Map();

function planeBackdrop(plane) {
  if (!planeBackdrops.has(plane)) {
    const canvas = element("canvas");
    const places = plane.runs.flatMap((place, i) => (i % 2 ? [] : Array(plane.runs[i + 1]).fill(place)));
    const colours = plane.classes.map(({ colour }) => [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16)));
    const flipped = (i) => (plane.side - 1 - Math.floor(i / plane.side)) * plane.side + (i % plane.side);
    paint(canvas, [plane.side, plane.side], (i) => colours[places[flipped(i)]]);
    planeBackdrops.set(plane, canvas);
  }
  return planeBackdrops.get(plane);
}

function drawPlane(canvas, plane, eps) {
  canvas.width = canvas.height = PLANE_PIXELS;
  const context = canvas.getContext("2d");
  const half = PLANE_PIXELS / 2;
  const place = (angle, distance) => [half + (half * distance * Math.cos(angle)) / plane.extent, half - (half * distance * Math.sin(angle)) / plane.extent];
  const dot = (at, radius, colour) => {
    context.beginPath();
    context.arc(...at, radius, 0, 2 * Math.PI);
    context.fillStyle = colour;
    context.fill();
  };
  context.drawImage(planeBackdrop(plane), 0, 0, PLANE_PIXELS, PLANE_PIXELS);
  for (const [angle, distance] of plane.crossings) dot(place(angle, distance), 2.2, "#1d2433");
  for (const [angle, colour, dash] of [[0, "#1d2433", [9, 7]], [plane.angle, "#0067a3", []]]) {
    context.beginPath();
    context.setLineDash(dash);
    Object.assign(context, { strokeStyle: colour, lineWidth: 3 });
    context.moveTo(half, half);
    context.lineTo(...place(angle, 2 * plane.extent));
    context.stroke();
  }
  dot([half, half], 6, "#1d2433");
  dot(place(plane.angle, eps * plane.stride), 12, "#fff");
  dot(place(plane.angle, eps * plane.stride), 9, "#0067a3");
}

function showPlane(plane) {
  byId("plane").hidden = !plane;
  byId("plane-part").hidden = !EXPLORER.rays.some((ray) => ray.plane);
  const patch = ({ name, colour }) => element("li", {}, element("span", { className: "patch", style: `background: ${colour}` }), name);
  byId("plane-legend").replaceChildren(...(plane?.classes.slice(0, 12).map(patch) ?? []));
  byId("plane-about").textContent = plane
    ? `The classes up to ${short(plane.extent, 2)} (L2) from the input, at the centre. The dashed line points at the nearest boundary, and this ray (blue) runs ` +
      `${Math.round((plane.angle * 180) / Math.PI)}° from it. Dots are crossings on ${plane.rays} rays, ${plane.proved} of them proved; between rays the picture is interpolated.`
    : "This ray has no map. Those marked “map” in the list have one.";
}
