// Draws inputs, rays and attribution maps: as pictures if they are, otherwise as lines.

function decode({ shape, low, high, data }) {
  const bytes = new DataView(Uint8Array.from(atob(data), (c) => c.charCodeAt(0)).buffer);
  const level = (_, i) => low + (bytes.getUint16(2 * i, true) / 65535) * (high - low);
  return { shape, low, high, values: Array.from({ length: bytes.byteLength / 2 }, level) };
}

function paint(canvas, shape, colourAt) {
  [canvas.height, canvas.width] = shape.slice(-2);
  const context = canvas.getContext("2d");
  const image = context.createImageData(canvas.width, canvas.height);
  for (let i = 0; i < canvas.width * canvas.height; i++) image.data.set([...colourAt(i), 255], 4 * i);
  context.putImageData(image, 0, 0);
}

function drawLines(canvas, series) {
  [canvas.width, canvas.height] = [480, 320];
  const context = canvas.getContext("2d");
  const all = series.flatMap(([values]) => values);
  const low = Math.min(...all);
  const span = Math.max(...all) - low || 1;
  context.lineWidth = all.length > 400 ? 2 : 4;
  for (const [values, colour] of series) {
    context.strokeStyle = context.fillStyle = colour;
    context.beginPath();
    values.forEach((value, i) => {
      const [x, y] = [((i + 0.5) / values.length) * 480, 305 - ((value - low) / span) * 290];
      context.lineTo(x, y);
      if (values.length <= 40) context.fillRect(x - 6, y - 6, 12, 12);
    });
    context.stroke();
  }
}

function drawInput(canvas, x, values = x.values) {
  if (x.shape.length < 2) return drawLines(canvas, [[x.values, "#b8bec9"], [values, "#0072b2"]]);
  const [least, most] = EXPLORER.bounds;
  const [low, high] = x.low < least - 0.01 || x.high > most + 0.01 ? [x.low, x.high] : [least, most];
  const plane = x.shape.length === 3 && x.shape[0] === 3 ? values.length / 3 : 0;
  paint(canvas, x.shape, (i) => [0, 1, 2].map((c) => ((values[i + c * plane] - low) / (high - low)) * 255));
}

function drawSigned(canvas, { shape, values }) {
  if (shape.length < 2) return drawLines(canvas, [[values.map(() => 0), "#b8bec9"], [values, "#b84a00"]]);
  const sums = new Array(shape.at(-1) * shape.at(-2)).fill(0);
  values.forEach((value, i) => (sums[i % sums.length] += value));
  // A few extreme values would otherwise leave the rest white.
  const sizes = sums.map(Math.abs).sort((a, b) => a - b);
  const scale = sizes[Math.floor(0.99 * (sizes.length - 1))] || sizes.at(-1) || 1;
  paint(canvas, shape, (i) => {
    const strength = Math.min(1, Math.abs(sums[i]) / scale);
    return (sums[i] > 0 ? [200, 30, 30] : [20, 90, 190]).map((full) => 255 + (full - 255) * strength);
  });
}

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function thumbnail(caption, draw, encoded) {
  const canvas = element("canvas");
  draw(canvas, decode(encoded));
  return element("figure", {}, canvas, element("figcaption", {}, caption));
}

function short(value, digits = 4) {
  return String(Number(value.toPrecision(digits)));
}

for (const { sample, name, x, maps } of EXPLORER.gallery) {
  const tiles = maps.map(({ direction, kind, margin, values }) =>
    thumbnail(`${direction.replaceAll("_", "_\u200b")}\n${kind}, ${margin === null ? "no flip" : `ε ${short(margin, 3)}`}`, drawSigned, values),
  );
  const input = thumbnail(`sample ${sample}\nclass ${name}`, drawInput, x);
  document.getElementById("gallery").append(element("div", { className: "thumbs" }, input, ...tiles));
}
