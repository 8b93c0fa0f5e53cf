// The pictures of the most fragile inputs, and of those with the most suspect labels.

function notableFigure({ caption, file, x }) {
  const figure = asFigure(inputTile(caption, decode(x)));
  if (file) figure.title = file;
  return figure;
}

for (const [id, tiles] of Object.entries(NOTABLE)) byId(id)?.append(...tiles.map(notableFigure));
