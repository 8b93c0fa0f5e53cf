// Draws inputs, rays and attribution maps: as pictures if they are, otherwise as lines.

const WHITE_LEVEL = 255;
const RAISED = [200, 30, 30];
const LOWERED = [20, 90, 190];
// A few extreme values would otherwise leave the rest of a signed picture white.
const SHARE_BELOW_FULL_COLOUR = 0.99;
// An input that strays further than this from the model's bounds is drawn on its own scale.
const SLACK_OF_BOUNDS = 0.01;
const WIDEST_BOUNDS = 1e9;

const LINES = { width: 480, height: 320, padding: 15, dot: 12, mostDots: 40, mostThick: 400 };
const LINE_COLOURS = { before: "#98a1b0", after: "#2b8fd0", change: "#d55e00" };

function decode({ shape, low, high, data, values }) {
  if (values) return { shape, values };
  const bytes = Uint8Array.from(atob(data), (character) => character.charCodeAt(0));
  const size = shape.reduce((product, side) => product * side);
  const levels = bytes.length === size ? bytes : new Uint16Array(bytes.buffer);
  const top = 2 ** (8 * levels.BYTES_PER_ELEMENT) - 1;
  // In float32, a tiny change would be lost when it is added.
  const decoded = Float64Array.from(levels, (level) => low + (level / top) * (high - low));
  return { shape, low, high, values: decoded };
}

// `colourAt` gives red, green and blue for the place of a pixel.
function paint(canvas, shape, colourAt) {
  canvas.height = shape.at(-2);
  canvas.width = shape.at(-1);
  const context = canvas.getContext("2d");
  const image = context.createImageData(canvas.width, canvas.height);
  for (let place = 0; place < canvas.width * canvas.height; place++) {
    image.data.set([...colourAt(place), WHITE_LEVEL], 4 * place);
  }
  context.putImageData(image, 0, 0);
}

// Each of the `lines` has `values` and a `colour`.
function drawLines(canvas, lines) {
  const { width, height, padding, dot } = LINES;
  canvas.width = width;
  canvas.height = height;
  const context = canvas.getContext("2d");
  const all = lines.flatMap((line) => [...line.values]);
  const low = Math.min(...all);
  const span = Math.max(...all) - low || 1;
  context.lineWidth = all.length > LINES.mostThick ? 2 : 4;
  for (const { values, colour } of lines) {
    context.strokeStyle = colour;
    context.fillStyle = colour;
    context.beginPath();
    values.forEach((value, place) => {
      const x = ((place + 0.5) / values.length) * width;
      const y = height - padding - ((value - low) / span) * (height - 2 * padding);
      context.lineTo(x, y);
      if (values.length <= LINES.mostDots) context.fillRect(x - dot / 2, y - dot / 2, dot, dot);
    });
    context.stroke();
  }
}

function blackAndWhite(input) {
  const [least, most] = EXPLORER.bounds;
  const strays = input.low < least - SLACK_OF_BOUNDS || input.high > most + SLACK_OF_BOUNDS;
  if (strays || most - least > WIDEST_BOUNDS) return [input.low, input.high];
  return [least, most];
}

// `values` are those of the input after a change.
function drawInput(canvas, input, values = input.values) {
  if (input.shape.length < 2) {
    drawLines(canvas, [
      { values: input.values, colour: LINE_COLOURS.before },
      { values, colour: LINE_COLOURS.after },
    ]);
    return;
  }
  const [black, white] = blackAndWhite(input);
  const isInColour = input.shape.length === 3 && input.shape[0] === 3;
  const channelStride = isInColour ? values.length / 3 : 0;
  const levelAt = (place) => ((values[place] - black) / (white - black)) * WHITE_LEVEL;
  paint(canvas, input.shape, (place) =>
    [0, 1, 2].map((channel) => levelAt(place + channel * channelStride)),
  );
}

// Gives the mean change over the channels that has the fullest colour, or null for lines.
function drawSigned(canvas, { shape, values }) {
  if (shape.length < 2) {
    drawLines(canvas, [
      { values: values.map(() => 0), colour: LINE_COLOURS.before },
      { values, colour: LINE_COLOURS.change },
    ]);
    return null;
  }
  const sums = new Array(shape.at(-1) * shape.at(-2)).fill(0);
  values.forEach((value, place) => {
    sums[place % sums.length] += value;
  });
  const sizes = sums.map(Math.abs).sort((first, second) => first - second);
  const usual = sizes[Math.floor(SHARE_BELOW_FULL_COLOUR * (sizes.length - 1))];
  const fullest = usual || sizes.at(-1) || 1;
  paint(canvas, shape, (place) => {
    const strength = Math.min(1, Math.abs(sums[place]) / fullest);
    const colour = sums[place] > 0 ? RAISED : LOWERED;
    return colour.map((level) => WHITE_LEVEL + (level - WHITE_LEVEL) * strength);
  });
  const channels = values.length / sums.length;
  return fullest / channels;
}

// A tile is a `canvas` and its `caption`. A signed one also names the two `ends` of its key.
function blankTile(caption) {
  const canvas = element("canvas", { role: "img", ariaLabel: caption });
  return { canvas, caption, ends: null };
}

function inputTile(caption, input, values) {
  const tile = blankTile(caption);
  drawInput(tile.canvas, input, values);
  return tile;
}

function changeTile(caption, change) {
  const tile = blankTile(caption);
  const fullest = drawSigned(tile.canvas, change);
  if (fullest !== null) tile.ends = [`−${short(fullest, 2)}`, `+${short(fullest, 2)}`];
  return tile;
}

function attributionTile(map) {
  const tile = changeTile("attribution map", map);
  if (tile.ends) tile.ends = ["against", "for"];
  return tile;
}

function asFigure({ canvas, caption, ends }) {
  const below = element("figcaption", {}, caption);
  if (ends) {
    const words = element("div", {}, ...ends.map((end) => element("span", {}, end)));
    below.prepend(element("div", { className: "key" }), words);
  }
  return element("figure", {}, canvas, below);
}
