// The run's rays by column, and what the page says of one that it does not hold.
// A column gives a row's `text`, and its `value` to sort by, which is null for an empty cell.

const INFINITE_DISTANCE = -1; // JSON has no infinity.
// The statuses of the rows that have a ray.
const STATUS_WORDS = { crossed: "flips", censored: "no flip" };

function plainColumn(values) {
  return { value: (row) => values[row], text: (row) => String(values[row]) };
}

function namedColumn({ names, codes }, inWords = (name) => name) {
  const texts = names.map(inWords);
  return {
    texts,
    value: (row) => (codes[row] < 0 ? null : codes[row]),
    text: (row) => texts[codes[row]] ?? "",
  };
}

function distanceColumn(values) {
  return {
    value: (row) => (values[row] === INFINITE_DISTANCE ? Infinity : values[row]),
    text(row) {
      if (values[row] === INFINITE_DISTANCE) return "–";
      return String(values[row] ?? "");
    },
  };
}

function statusInWords(status) {
  return STATUS_WORDS[status] ?? status.replace("_", " ");
}

function tableColumns() {
  const columns = {
    sample: plainColumn(INPUTS.sample),
    class: namedColumn(INPUTS.class),
    direction: namedColumn(INPUTS.direction),
  };
  if (INPUTS.draw && !INPUTS.strength) columns.draw = plainColumn(INPUTS.draw);
  columns.margin = distanceColumn(INPUTS.margin);
  // A corruption's rows are sorted by how far it has gone, and show its strength.
  if (INPUTS.strength) columns.margin.text = (row) => String(INPUTS.strength[row] ?? "–");
  columns.status = namedColumn(INPUTS.status, statusInWords);
  columns.becomes = namedColumn(INPUTS.becomes);
  columns.guarantee = namedColumn(INPUTS.guarantee);
  if (!INPUTS.strength) columns.nearest = distanceColumn(INPUTS.nearest);
  if (INPUTS.file) columns.file = namedColumn(INPUTS.file);
  return columns;
}

const COLUMNS = tableColumns();

function rayOfRow(row) {
  const draw = INPUTS.draw?.[row] ?? 0;
  return { sample: INPUTS.sample[row], direction: COLUMNS.direction.text(row), draw };
}

function hasRay(row) {
  return Object.values(STATUS_WORDS).includes(COLUMNS.status.text(row));
}

// As on the command line, a link may leave out the first draw.
function withDraw(key) {
  return /:\d+$/.test(key) ? key : `${key}:0`;
}

// Text and elements that say why a row does not open, and what would open it.
function aboutAbsentRow(row) {
  const { sample, direction, draw } = rayOfRow(row);
  if (!hasRay(row)) {
    const status = COLUMNS.status.text(row);
    return [`Sample ${sample} has no ray along `, asName(direction), `: ${status}.`];
  }
  let command = `${INPUTS.command} ${sample}:${INPUTS.quoted[direction]}`;
  if (draw) command += `:${draw}`;
  return [
    `The ray of sample ${sample} along `,
    asName(direction),
    " is not in this page. With DIR as the run's folder, this adds it: ",
    element("code", { className: "command" }, command),
  ];
}

// The same for a ray that a link names.
function aboutMissingRay(key) {
  const wanted = withDraw(key);
  const row = INPUTS.sample.findIndex((_, place) => keyOfRay(rayOfRow(place)) === wanted);
  if (row >= 0) return aboutAbsentRow(row);
  return [`The link names the ray “${key}”, which this report does not list.`];
}
