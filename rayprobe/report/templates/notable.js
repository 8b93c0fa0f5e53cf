// The pictures of the most fragile inputs, and of those with the most suspect labels.

for (const [id, tiles] of Object.entries(NOTABLE)) {
  const figures = tiles.map(({ caption, x }) => asFigure(inputTile(caption, decode(x))));
  byId(id)?.append(...figures);
}
