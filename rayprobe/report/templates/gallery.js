// Every direction side by side, on a few inputs.

function galleryTile({ direction, kind, margin, values }) {
  const breakable = direction.replaceAll("_", "_\u200b");
  const title = kind === "map" ? `${breakable} map` : breakable;
  const tile = blankTile(`${title}\n${flipInBrief(margin)}`);
  drawSigned(tile.canvas, decode(values));
  return tile;
}

for (const { sample, name, x, maps } of EXPLORER.gallery) {
  const input = inputTile(`sample ${sample}\nclass ${name}`, decode(x));
  const figures = [input, ...maps.map(galleryTile)].map(asFigure);
  byId("gallery").append(element("div", { className: "thumbs" }, ...figures));
}
