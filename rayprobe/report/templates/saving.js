// Saves the explorer's whole view as one picture: the inputs, the map, the chart and a caption.

const SAVED_WIDTH = 1100;
const TILE = 200;
const GAP = 20;

function wrapped(context, text, width) {
  const lines = [""];
  for (const word of text.split(" ")) {
    if (lines.at(-1) && context.measureText(`${lines.at(-1)} ${word}`).width > width) lines.push(word);
    else lines.push(`${lines.pop()} ${word}`.trim());
  }
  return lines;
}

async function savedView() {
  const { ray, eps } = state;
  const figure = structuredClone(charts.get(byId("ladders")));
  const chart = new Image();
  chart.src = await Plotly.toImage(figure, { format: "png", width: SAVED_WIDTH - 2 * GAP, height: figure.layout.height, scale: 2 });
  await chart.decode();
  const tiles = IS_TABLE ? [] : pictures(true).map((one) => [one.firstChild, [...one.lastChild.querySelectorAll("span")].map((end) => end.textContent).join(" blue, ").replace(/(.)$/, "$1 red: ") + one.firstChild.ariaLabel]);
  if (ray.plane) tiles.push([byId("plane"), "classes on the plane (interpolated)"]);
  const moved = [...byId("features").querySelectorAll("tr")].slice(1).map(({ cells }) => `${cells[0].textContent} ${cells[3].textContent}`);
  const texts = [
    `${EXPLORER.model}: sample ${ray.sample} along ${ray.direction}, at ε = ${short(eps, 6)} (${EXPLORER.norm}). Class ${ray.stretches[0].name} at the start, and ${byId("class").textContent} here.`,
    describe(ray),
    ...(moved.length ? [`Largest changes: ${moved.join("; ")}.`] : []),
  ];

  const canvas = element("canvas");
  const context = canvas.getContext("2d");
  context.font = "15px system-ui, sans-serif";
  const lines = texts.flatMap((text) => wrapped(context, text, SAVED_WIDTH - 2 * GAP));
  const top = GAP + 22 * lines.length;
  const chartTop = top + (tiles.length ? TILE + 50 : 0);
  [canvas.width, canvas.height] = [2 * SAVED_WIDTH, 2 * (chartTop + figure.layout.height + GAP)];
  context.scale(2, 2);
  context.fillStyle = "#fff";
  context.fillRect(0, 0, canvas.width, canvas.height);
  Object.assign(context, { fillStyle: "#1d2433", font: "15px system-ui, sans-serif", textBaseline: "top" });
  lines.forEach((line, i) => context.fillText(line, GAP, GAP + 22 * i));
  context.drawImage(chart, GAP, chartTop, SAVED_WIDTH - 2 * GAP, figure.layout.height);
  Object.assign(context, { font: "12px system-ui, sans-serif", imageSmoothingEnabled: false });
  tiles.forEach(([tile, caption], i) => {
    const [left, shrink] = [GAP + i * (TILE + 14), TILE / Math.max(tile.width, tile.height)];
    context.drawImage(tile, left, top, tile.width * shrink, tile.height * shrink);
    wrapped(context, caption, TILE).forEach((line, row) => context.fillText(line, left, top + TILE + 6 + 15 * row));
  });
  return canvas.toDataURL();
}

byId("save").onclick = async () => {
  const { ray, eps } = state;
  download(await savedView(), EXPLORER.model, "sample", ray.sample, ray.direction, "eps", `${short(eps)}.png`);
};
