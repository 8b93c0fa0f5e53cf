// Lists what overlaps or is cut off on a page, with every fold open.
() => {
  document.querySelectorAll("details").forEach((part) => (part.open = true));
  const faults = [];
  const boxes = (root, selector) => [...root.querySelectorAll(selector)]
    .map((one) => ({ one, box: one.getBoundingClientRect() }))
    .filter(({ box }) => box.width && box.height);
  const name = (one) => `${one.tagName}#${one.closest("[id]")?.id} ${one.textContent.slice(0, 30)}`;
  const check = (parts, frameOf, slack) => parts.forEach(({ one, box }, i) => {
    const frame = frameOf(one).getBoundingClientRect();
    const spills = one instanceof HTMLElement && !one.matches(".scroll, select")
      && one.scrollWidth > one.clientWidth + 1;
    if (spills || box.left < frame.left - 1 || box.right > frame.right + 1)
      faults.push(`cut off: ${name(one)}`);
    for (const { one: other, box: next } of parts.slice(i + 1)) {
      const wide = Math.min(box.right, next.right) - Math.max(box.left, next.left);
      const high = Math.min(box.bottom, next.bottom) - Math.max(box.top, next.top);
      if (wide > slack && high > slack && !one.contains(other))
        faults.push(`overlap: ${name(one)} and ${name(other)}`);
    }
  });
  const root = document.documentElement;
  if (root.scrollWidth > root.clientWidth) faults.push("the page scrolls sideways");
  const blocks = `h1, h2, p, li, dl, summary, figcaption, label, select, input, button, canvas,
    .scroll, table, .svg-container, .key + div`;
  const parts = boxes(document, blocks).filter(({ one }) => !one.matches(".scroll *"));
  check(parts, (one) => one.closest("section, main"), 1);
  for (const chart of document.querySelectorAll(".svg-container")) {
    // The box of a slanted label is far larger than its letters.
    const labels = boxes(chart, "text")
      .filter(({ one }) => !one.getAttribute("transform")?.includes("rotate(-45"));
    check(labels, () => chart, 3);
  }
  return faults;
}
