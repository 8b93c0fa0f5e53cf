// The table of all rays. Only one page of it is ever in the document, so its size does not matter.

const PAGE_ROWS = 15;
const USUAL_SORT = "margin";
const CHOICES = ["class", "direction", "status"];
const LIMITS = ["least", "most"];
const FILTERS = [...CHOICES, ...LIMITS];

// `rows` are those that pass the filters, in order. Pages count from 0.
const listing = { rows: [], sort: USUAL_SORT, isDescending: false, page: 0 };
// What a row that does not open has to say. It moves under the row that was clicked.
const rowAnswer = byId("command");

function filterBox(name) {
  return byId(`filter-${name}`);
}

function rowFilter() {
  const tests = [];
  for (const name of CHOICES) {
    const wanted = filterBox(name).value;
    if (wanted !== "") tests.push((row) => COLUMNS[name].text(row) === wanted);
  }
  const margin = (row) => COLUMNS.margin.value(row) ?? NaN;
  const least = readDistance(filterBox("least").value);
  const most = readDistance(filterBox("most").value);
  if (!Number.isNaN(least)) tests.push((row) => margin(row) >= least);
  if (!Number.isNaN(most)) tests.push((row) => margin(row) <= most);
  return (row) => tests.every((test) => test(row));
}

// Empty cells come last either way.
function rowOrder() {
  const keys = INPUTS.sample.map((_, row) => COLUMNS[listing.sort].value(row));
  const sign = listing.isDescending ? -1 : 1;
  return (first, second) => {
    if (keys[first] === keys[second]) return first - second;
    if (keys[first] === null) return 1;
    if (keys[second] === null) return -1;
    return keys[first] < keys[second] ? -sign : sign;
  };
}

function selectRows() {
  listing.rows = [...INPUTS.sample.keys()].filter(rowFilter()).sort(rowOrder());
}

function pageCount() {
  return Math.max(1, Math.ceil(listing.rows.length / PAGE_ROWS));
}

function closeAnswer() {
  const line = rowAnswer.closest("tr");
  rowAnswer.replaceChildren();
  byId("rows").after(rowAnswer);
  line?.remove();
}

function answerUnder(line, row) {
  const wasOpen = line.nextElementSibling?.contains(rowAnswer);
  closeAnswer();
  if (wasOpen) return;
  const cell = element("td", { colSpan: line.cells.length }, rowAnswer);
  line.after(element("tr", { className: "answer" }, cell));
  rowAnswer.replaceChildren(...aboutAbsentRow(row));
  rowAnswer.scrollIntoView({ block: "nearest" });
}

function tableRow(row) {
  const cells = Object.values(COLUMNS).map((column) => element("td", {}, column.text(row)));
  const line = element("tr", {}, ...cells);
  const sample = COLUMNS.sample.text(row);
  const ray = embeddedRay(keyOfRay(rayOfRow(row)));
  let ariaLabel = `About sample ${sample}`;
  if (ray) {
    ariaLabel = `Open sample ${sample}`;
    line.className = "opens";
    line.onclick = () => {
      closeAnswer();
      openInExplorer(ray);
    };
  } else {
    line.onclick = () => answerUnder(line, row);
  }
  // The button is for the keyboard. Its click reaches the row.
  cells[0].replaceChildren(button(sample, null, { className: "plain", ariaLabel }));
  return line;
}

function showSortOrder() {
  for (const heading of byId("rows").tHead.rows[0].cells) {
    if (heading.textContent !== listing.sort) heading.ariaSort = "none";
    else heading.ariaSort = listing.isDescending ? "descending" : "ascending";
  }
}

function aboutPage(first, shown) {
  if (shown === 0) return "No row matches.";
  const numbers = [first + 1, first + shown, listing.rows.length];
  const [from, to, all] = numbers.map((number) => number.toLocaleString("en"));
  return `${from} to ${to} of ${all}`;
}

function showRows() {
  const first = listing.page * PAGE_ROWS;
  const rows = listing.rows.slice(first, first + PAGE_ROWS);
  closeAnswer();
  byId("rows").tBodies[0].replaceChildren(...rows.map(tableRow));
  showSortOrder();
  byId("showing").textContent = aboutPage(first, rows.length);
  byId("previous").disabled = listing.page === 0;
  byId("next").disabled = listing.page === pageCount() - 1;
}

function addressOfListing() {
  const values = Object.fromEntries(FILTERS.map((name) => [name, filterBox(name).value]));
  values.sort = listing.isDescending ? `-${listing.sort}` : listing.sort;
  values.page = listing.page ? listing.page + 1 : null;
  return values;
}

function limitProblems() {
  const texts = LIMITS.map((name) => filterBox(name).value.trim());
  const unread = texts.filter((text) => text && Number.isNaN(readDistance(text)));
  return unread.map((text) => `“${text}” is no distance. ${HOW_TO_WRITE_A_DISTANCE} `);
}

// `remember` is one of the two ways to change the address.
function showPage(page, remember) {
  listing.page = page;
  showRows();
  showNotice("inputs-notice", []);
  remember("inputs", addressOfListing());
}

function filterAgain(remember) {
  selectRows();
  showPage(0, remember);
}

function sortBy(name) {
  listing.isDescending = name === listing.sort && !listing.isDescending;
  listing.sort = name;
  filterAgain(advanceAddress);
}

// Like the two functions after it, it gives a sentence for each thing that it cannot do.
function takeFilters(values) {
  const problems = [];
  for (const name of LIMITS) filterBox(name).value = values.get(name) ?? "";
  for (const name of CHOICES) {
    let wanted = values.get(name) ?? "";
    if (wanted && !COLUMNS[name].texts.includes(wanted)) {
      problems.push(`The link names the ${name} “${wanted}”, which no row has, so all are shown. `);
      wanted = "";
    }
    filterBox(name).value = wanted;
  }
  return [...problems, ...limitProblems()];
}

function takeSort(values) {
  const text = values.get("sort") ?? USUAL_SORT;
  const name = text.replace(/^-/, "");
  const isKnown = Object.hasOwn(COLUMNS, name);
  listing.sort = isKnown ? name : USUAL_SORT;
  listing.isDescending = isKnown && name !== text;
  if (isKnown) return [];
  return [`The link sorts by “${name}”, which is no column. `];
}

function takePage(values) {
  const text = values.get("page") ?? "1";
  const page = clamp(parseInt(text) || 1, 1, pageCount());
  listing.page = page - 1;
  if (String(page) === text) return [];
  return [`The link names page ${text} of ${pageCount()}, so page ${page} is shown. `];
}

function showAddressedRows(values) {
  const problems = [...takeFilters(values), ...takeSort(values)];
  selectRows();
  problems.push(...takePage(values));
  const hasExplorer = EXPLORER.rays.length > 0;
  if (values.has("ray") && !hasExplorer) problems.push(...aboutMissingRay(values.get("ray")));
  showRows();
  showNotice("inputs-notice", problems);
}

function setUpTable() {
  for (const name of CHOICES) {
    const options = COLUMNS[name].texts.map((text) => element("option", { value: text }, text));
    filterBox(name).append(element("option", { value: "" }, "all"), ...options);
    filterBox(name).onchange = () => filterAgain(advanceAddress);
  }
  for (const name of LIMITS) {
    filterBox(name).oninput = () => filterAgain(amendAddress);
    filterBox(name).onchange = () => showNotice("inputs-notice", limitProblems());
  }
  const headings = Object.keys(COLUMNS).map((name) => {
    const sorter = button(name, () => sortBy(name), { className: "plain" });
    return element("th", { scope: "col" }, sorter);
  });
  byId("rows").tHead.append(element("tr", {}, ...headings));
  byId("previous").onclick = () => showPage(listing.page - 1, advanceAddress);
  byId("next").onclick = () => showPage(listing.page + 1, advanceAddress);
  // A link to a ray comes here only if the page has no explorer.
  const keys = [...FILTERS, "sort", "page", "ray"];
  addressedParts.push({ id: "inputs", keys, show: showAddressedRows });
}

setUpTable();
