// The most fragile inputs, which lead to their rays, and those with the most suspect labels.

function followFragile(key) {
  const ray = embeddedRay(key);
  showNotice("fragile-notice", ray ? [] : aboutMissingRay(key));
  if (ray) openInExplorer(ray);
  else byId("fragile-notice").scrollIntoView({ block: "nearest" });
}

// A click anywhere on the `whole` counts. The button that it gives is for the keyboard.
function leadToRay(whole, sample, text) {
  const key = NOTABLE.rays[sample];
  if (!key) return text;
  const opens = Boolean(embeddedRay(key));
  whole.className = opens ? "leads opens" : "leads";
  whole.onclick = () => followFragile(key);
  const ariaLabel = `${opens ? "Open" : "About"} the ray of sample ${sample}`;
  return button(text, null, { className: "plain", ariaLabel });
}

function notableFigure({ sample, caption, file, x }) {
  const figure = asFigure(inputTile(caption, decode(x)));
  const [first, ...others] = caption.split("\n");
  const lines = [leadToRay(figure, sample, first), "\n", others.join("\n")];
  figure.querySelector("figcaption").replaceChildren(...lines);
  if (file) figure.title = file;
  return figure;
}

for (const id of ["fragile", "suspect"]) byId(id)?.append(...NOTABLE[id].map(notableFigure));
for (const line of document.querySelectorAll("#fragile-rows tbody tr")) {
  const sample = line.cells[0].textContent;
  line.cells[0].replaceChildren(leadToRay(line, sample, sample));
}
