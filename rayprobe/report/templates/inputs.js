// The table of all rays. Only one page of it is ever in the document, so its size does not matter.

const PAGE_ROWS = 15;
const STATUS_WORDS = { crossed: "flips", censored: "no flip" };

const named = (column, words = {}) => ({
  value: (row) => (column.codes[row] < 0 ? null : column.codes[row]),
  text: (row) => words[column.names[column.codes[row]]] ?? (words === STATUS_WORDS ? column.names[column.codes[row]].replace("_", " ") : column.names[column.codes[row]]) ?? "",
});
const distance = (column) => ({
  value: (row) => (column[row] === -1 ? Infinity : column[row]),
  text: (row) => (column[row] === null ? "" : column[row] === -1 ? "–" : String(column[row])),
});
const plainColumn = (column) => ({ value: (row) => column[row], text: (row) => String(column[row]) });
const COLUMNS = {
  sample: plainColumn(INPUTS.sample),
  class: named(INPUTS.class),
  direction: named(INPUTS.direction),
  ...(INPUTS.draw && { draw: plainColumn(INPUTS.draw) }),
  margin: distance(INPUTS.margin),
  status: named(INPUTS.status, STATUS_WORDS),
  becomes: named(INPUTS.becomes),
  guarantee: named(INPUTS.guarantee),
  nearest: distance(INPUTS.nearest),
  ...(INPUTS.file && { file: named(INPUTS.file) }),
};
const CHOICES = ["class", "direction", "status"];
const FILTERS = [...CHOICES, "least", "most"];
const listing = { rows: [], sort: "margin", down: false, page: 0 };

function selectRows() {
  const chosen = CHOICES.map((name) => [COLUMNS[name], byId(`filter-${name}`).value]).filter(([, wanted]) => wanted !== "");
  const [least, most] = ["least", "most"].map((name) => byId(`filter-${name}`).valueAsNumber);
  const inRange = (margin) => (Number.isNaN(least) && Number.isNaN(most)) || (margin !== null && !(margin < least) && !(margin > most));
  const wanted = (row) => chosen.every(([column, text]) => column.text(row) === text) && inRange(COLUMNS.margin.value(row));
  const keys = INPUTS.sample.map((_, row) => COLUMNS[listing.sort].value(row));
  const sign = listing.down ? -1 : 1;
  // Empty cells come last either way.
  const order = (a, b) => (keys[a] === null) - (keys[b] === null) || (keys[a] === keys[b] ? a - b : keys[a] < keys[b] ? -sign : sign);
  listing.rows = [...INPUTS.sample.keys()].filter(wanted).sort(order);
}

function openRow(row) {
  const [sample, direction, draw] = [INPUTS.sample[row], COLUMNS.direction.text(row), INPUTS.draw?.[row] ?? 0];
  const ray = EXPLORER.rays.find((one) => one.sample === sample && one.direction === direction && one.draw === draw);
  const status = COLUMNS.status.text(row);
  if (ray) {
    byId("command").replaceChildren();
    showRay(ray);
    byId("explorer").scrollIntoView();
    byId("ray").focus({ preventScroll: true });
  } else if (Object.values(STATUS_WORDS).includes(status)) {
    const command = `${INPUTS.command} ${sample}:${INPUTS.quoted[direction]}${draw ? `:${draw}` : ""}`;
    byId("command").replaceChildren("This ray is not in the page. With DIR as the run's folder, this adds it: ", element("code", {}, command));
  } else {
    byId("command").replaceChildren(`Sample ${sample} has no ray along ${direction}: ${status}.`);
  }
}

function showRows() {
  const { rows } = listing;
  const pages = Math.max(1, Math.ceil(rows.length / PAGE_ROWS));
  listing.page = Math.min(Math.max(listing.page, 0), pages - 1);
  const first = listing.page * PAGE_ROWS;
  const cell = (row, name) => {
    const text = COLUMNS[name].text(row);
    return element("td", {}, name === "sample" ? element("button", { type: "button", className: "plain", ariaLabel: `Open sample ${text}` }, text) : text);
  };
  const line = (row) => element("tr", { onclick: () => openRow(row) }, ...Object.keys(COLUMNS).map((name) => cell(row, name)));
  byId("rows").tBodies[0].replaceChildren(...rows.slice(first, first + PAGE_ROWS).map(line));
  for (const heading of byId("rows").tHead.rows[0].cells) {
    heading.ariaSort = heading.textContent !== listing.sort ? "none" : listing.down ? "descending" : "ascending";
  }
  const [from, to, all] = [first + 1, Math.min(first + PAGE_ROWS, rows.length), rows.length].map((n) => n.toLocaleString("en"));
  byId("showing").textContent = rows.length ? `${from} to ${to} of ${all}` : "No row matches.";
  [byId("previous").disabled, byId("next").disabled] = [listing.page === 0, listing.page === pages - 1];
}

function changeListing(changes) {
  Object.assign(listing, { page: 0 }, changes);
  if (!("page" in changes)) selectRows();
  showRows();
  const filters = Object.fromEntries(FILTERS.map((name) => [name, byId(`filter-${name}`).value]));
  address.set({ ...filters, sort: (listing.down ? "-" : "") + listing.sort, page: listing.page ? listing.page + 1 : null });
}

function showAddressedRows() {
  for (const name of FILTERS) byId(`filter-${name}`).value = address.get(name) ?? "";
  const [, down, sort] = /^(-?)(.*)$/s.exec(address.get("sort") ?? "");
  Object.assign(listing, { sort: Object.hasOwn(COLUMNS, sort) ? sort : "margin", down: Boolean(down), page: (parseInt(address.get("page")) || 1) - 1 });
  selectRows();
  showRows();
}

for (const name of CHOICES) {
  const firstRows = new Map(INPUTS[name].codes.map((code, row) => [code, row]));
  const texts = INPUTS[name].names.map((_, code) => COLUMNS[name].text(firstRows.get(code)));
  byId(`filter-${name}`).append(element("option", { value: "" }, "all"), ...texts.map((text) => element("option", { value: text }, text)));
}
for (const name of FILTERS) byId(`filter-${name}`).oninput = () => changeListing({});
const sortBy = (name) => changeListing({ sort: name, down: name === listing.sort && !listing.down });
byId("rows").tHead.append(
  element("tr", {}, ...Object.keys(COLUMNS).map((name) =>
    element("th", { scope: "col" }, element("button", { type: "button", className: "plain", onclick: () => sortBy(name) }, name)))),
);
byId("previous").onclick = () => changeListing({ page: listing.page - 1 });
byId("next").onclick = () => changeListing({ page: listing.page + 1 });
addEventListener("hashchange", showAddressedRows);
showAddressedRows();
