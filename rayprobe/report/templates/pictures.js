// Draws inputs, rays and attribution maps: as pictures if they are, otherwise as lines.

function decode({ shape, low, high, data, values }) {
  if (values) return { shape, values };
  const bytes = Uint8Array.from(atob(data), (c) => c.charCodeAt(0));
  const size = shape.reduce((a, b) => a * b);
  const [levels, top] = bytes.length === size ? [bytes, 255] : [new Uint16Array(bytes.buffer), 65535];
  return { shape, low, high, values: Float32Array.from(levels, (level) => low + (level / top) * (high - low)) };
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
  const all = series.flatMap(([values]) => [...values]);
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
  const [low, high] = x.low < least - 0.01 || x.high > most + 0.01 || most - least > 1e9 ? [x.low, x.high] : [least, most];
  const plane = x.shape.length === 3 && x.shape[0] === 3 ? values.length / 3 : 0;
  paint(canvas, x.shape, (i) => [0, 1, 2].map((c) => ((values[i + c * plane] - low) / (high - low)) * 255));
}

// Gives the mean change over the channels that has the fullest colour.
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
  return (scale * sums.length) / values.length;
}

function thumbnail(caption, draw, picture) {
  const canvas = element("canvas", { role: "img", ariaLabel: caption });
  draw(canvas, picture);
  return element("figure", {}, canvas, element("figcaption", {}, caption));
}

// A signed picture with its key. `times` turns its values into the change that they stand for.
function keyed(caption, picture, times) {
  const canvas = element("canvas", { role: "img", ariaLabel: caption });
  const full = drawSigned(canvas, picture);
  if (!full) return element("figure", {}, canvas, element("figcaption", {}, caption));
  const ends = times === undefined ? ["against", "for"] : ["−", "+"].map((sign) => sign + short(full * times, 2));
  const key = [element("div", { className: "key" }), element("div", {}, ...ends.map((end) => element("span", {}, end)))];
  return element("figure", {}, canvas, element("figcaption", {}, ...key, caption));
}

const MOST_FEATURES = 12;

function featureTable(before, after) {
  const scale = EXPLORER.per_feature?.scale;
  const rows = [...before].map((from, i) => ({ name: EXPLORER.features[i] ?? `feature ${i}`, from, change: after[i] - from, size: Math.abs(after[i] - from) / (scale?.[i] ?? 1) }));
  const moved = rows.filter((row) => row.size > 0).sort((a, b) => b.size - a.size);
  const line = (tag, ...cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const body = (moved.length ? moved : rows).slice(0, MOST_FEATURES).map(({ name, from, change }) =>
    line("td", name, short(from), short(from + change), `${change > 0 ? "+" : ""}${short(change, 2)}`),
  );
  const order = scale ? "The largest changes for their scale are first." : "The largest changes are first.";
  const caption = `${moved.length} of ${rows.length} features moved. ${moved.length ? order : ""}`;
  return [element("table", {}, line("th", "feature", "was", "now", "change"), ...body), element("p", { className: "caption" }, caption)];
}

for (const { sample, name, x, maps } of EXPLORER.gallery) {
  const tiles = maps.map(({ direction, kind, margin, values }) =>
    thumbnail(`${direction.replaceAll("_", "_\u200b")}${kind === "map" ? " map" : ""}\n${margin === null ? "no flip" : `ε ${short(margin, 3)}`}`, drawSigned, decode(values)),
  );
  const input = thumbnail(`sample ${sample}\nclass ${name}`, drawInput, decode(x));
  byId("gallery").append(element("div", { className: "thumbs" }, input, ...tiles));
}
