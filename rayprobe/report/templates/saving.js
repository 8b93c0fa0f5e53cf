// Saves the explorer's whole view as one picture: a caption, the tiles, the plane and the chart.

// In pixels, before the picture is made `sharpness` times as large.
const SAVED = { width: 1100, gap: 20, tile: 200, tileGap: 14, patch: 12, sharpness: 2 };
const SAVED_TEXT = { font: `15px ${FONT}`, line: 22 };
const SAVED_SMALL_TEXT = { font: `12px ${FONT}`, line: 17 };
const SAVED_INNER_WIDTH = SAVED.width - 2 * SAVED.gap;
const CAPTION_LINES_OF_A_TILE = 3;

function wrapped(context, text, width) {
  const lines = [];
  for (const word of text.split(" ")) {
    const longer = `${lines.at(-1)} ${word}`;
    const fits = lines.length > 0 && context.measureText(longer).width <= width;
    if (fits) lines[lines.length - 1] = longer;
    else lines.push(word);
  }
  return lines;
}

// Gives the height at which the text ends.
function writeText(context, text, style, { left, top, width }) {
  context.font = style.font;
  context.fillStyle = INK;
  const lines = wrapped(context, text, width);
  lines.forEach((line, place) => context.fillText(line, left, top + place * style.line));
  return top + lines.length * style.line;
}

function sentencesOfView() {
  const { ray, eps, input, point } = view;
  const sentences = [
    `${EXPLORER.model}: sample ${ray.sample} along ${ray.direction}, at ` +
      `${placeInWords(ray, eps, 6)}${ray.curve ? "" : ` (${EXPLORER.norm})`}. ` +
      `Class ${ray.stretches[0].name} at the start, and ` +
      `${presentStretch().name} here.`,
    aboutRay(ray),
  ];
  if (IS_TABLE) sentences.push(largestChangesInWords(featureChanges(input.values, point)));
  return sentences.filter(Boolean);
}

function drawShrunk(context, canvas, left, top) {
  const factor = SAVED.tile / Math.max(canvas.width, canvas.height);
  context.drawImage(canvas, left, top, canvas.width * factor, canvas.height * factor);
  context.strokeStyle = MUTED;
  context.strokeRect(left, top, canvas.width * factor, canvas.height * factor);
}

// Like the two functions after this one, it gives the height at which its row ends.
function drawTiles(context, tiles, top) {
  context.imageSmoothingEnabled = false;
  const captionTop = top + SAVED.tile + SAVED.patch / 2;
  tiles.forEach(({ canvas, caption, ends }, place) => {
    const left = SAVED.gap + place * (SAVED.tile + SAVED.tileGap);
    drawShrunk(context, canvas, left, top);
    const text = ends ? `${caption}: blue ${ends[0]}, red ${ends[1]}` : caption;
    writeText(context, text, SAVED_SMALL_TEXT, { left, top: captionTop, width: SAVED.tile });
  });
  context.imageSmoothingEnabled = true;
  return captionTop + CAPTION_LINES_OF_A_TILE * SAVED_SMALL_TEXT.line;
}

function drawPlaneWithKey(context, plane, top) {
  drawShrunk(context, byId("plane"), SAVED.gap, top);
  const left = SAVED.gap + SAVED.tile + SAVED.tileGap;
  const width = SAVED.width - SAVED.gap - left;
  const about = `${aboutPlane(plane)} ${aboutEdge(plane, view.eps)}`;
  let bottom = writeText(context, about, SAVED_SMALL_TEXT, { left, top, width });
  for (const { name, colour } of planeKey(plane)) {
    if (colour) {
      context.fillStyle = colour;
      context.fillRect(left, bottom, SAVED.patch, SAVED.patch);
      context.strokeRect(left, bottom, SAVED.patch, SAVED.patch);
    }
    const place = { left: left + SAVED.gap, top: bottom, width: width - SAVED.gap };
    bottom = writeText(context, colour ? `class ${name}` : name, SAVED_SMALL_TEXT, place);
  }
  return Math.max(bottom, top + SAVED.tile);
}

function drawView(context, chart) {
  context.textBaseline = "top";
  let top = SAVED.gap;
  for (const text of sentencesOfView()) {
    top = writeText(context, text, SAVED_TEXT, { left: SAVED.gap, top, width: SAVED_INNER_WIDTH });
  }
  top += SAVED.patch;
  if (!IS_TABLE) top = drawTiles(context, allTiles(), top);
  if (view.ray.plane) top = drawPlaneWithKey(context, view.ray.plane, top);
  const height = chart.height / SAVED.sharpness;
  context.drawImage(chart, SAVED.gap, top, SAVED_INNER_WIDTH, height);
  return top + height;
}

async function pictureOfView() {
  const figure = standingAlone(ladderFigure(view, false), SAVED_INNER_WIDTH);
  const chart = new Image();
  chart.src = await imageOf(figure, { format: "png", scale: SAVED.sharpness });
  await chart.decode();

  // It is drawn once to learn its height, and then in earnest.
  const canvas = element("canvas");
  const context = canvas.getContext("2d");
  const height = drawView(context, chart);
  canvas.width = SAVED.sharpness * SAVED.width;
  canvas.height = SAVED.sharpness * height;
  context.fillStyle = "#fff";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.scale(SAVED.sharpness, SAVED.sharpness);
  drawView(context, chart);
  return canvas.toDataURL();
}

byId("save").onclick = async () => {
  const { ray, eps } = view;
  const name = [EXPLORER.model, "sample", ray.sample, ray.direction, "eps", `${short(eps)}.png`];
  download(await pictureOfView(), ...name);
};
