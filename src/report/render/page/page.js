// Draws the table of results, and the dialog that shows one result.
// All text reaches the page as text nodes and never as markup, because patches and logs are untrusted.
"use strict";

// The values of a row, in the order in which `table_row` in mod.rs writes them.
const FIELDS = [
  "instance",
  "entry",
  "index",
  "id",
  "outcome",
  "file",
  "function",
  "applied",
  "compiled",
  "lines",
  "cost",
  "reason",
  "flags",
  "chunk",
];
const ROWS_PER_PAGE = 100;

// A stage is null where it is unknown, so "not reached" is tested with `=== false`.
const STAGE_FILTERS = {
  "Missed gold's files": (row) => row.file === false,
  "Right file, wrong function": (row) => row.file && row.function === false,
  "Right function, unresolved": (row) => row.function && !["resolved", "infra_error"].includes(row.outcome),
  "Resolved elsewhere": (row) => row.outcome === "resolved" && (row.file === false || row.function === false),
  "Not applied": (row) => row.applied === false,
  "Applied, not compiled": (row) => row.applied && row.compiled === false,
  "Compiled, unresolved": (row) => row.compiled && row.outcome !== "resolved",
  Flagged: (row) => row.flags !== "",
};

// A line gets the class of the first style whose pattern it matches.
const GAP_STYLE = { className: "gap", pattern: /^\[proofbox: \d+ bytes are left out here\]$/ };
const DIFF_STYLES = [
  GAP_STYLE,
  { className: "file", pattern: /^(diff |--- |\+\+\+ )/ },
  { className: "hunk", pattern: /^@@/ },
  { className: "added", pattern: /^\+/ },
  { className: "removed", pattern: /^-/ },
];
const LOG_STYLES = [
  GAP_STYLE,
  { className: "trouble", pattern: /: error|fatal error|undefined reference|^FAIL|^not ok|^\[err\]|: \*\*\* |FAILED/ },
];

function byId(id) {
  return document.getElementById(id);
}

function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) {
    element.className = className;
  }
  element.append(...children);
  return element;
}

// The table.

function readRows() {
  return JSON.parse(byId("data").textContent).map((values, position) => {
    const row = Object.fromEntries(FIELDS.map((field, index) => [field, values[index]]));
    row.position = position;
    row.searchText = [row.instance, row.entry, row.id, row.reason, row.flags].join(" ").toLowerCase();
    return row;
  });
}

function checkMark(value) {
  if (value === null) {
    return "";
  }
  return value ? createElement("span", "yes", "✓") : createElement("span", "no", "✗");
}

function outcomeLabel(row) {
  return createElement("span", `outcome ${row.outcome}`, row.outcome);
}

function flagNames(row) {
  return row.flags.split(" ").filter(Boolean);
}

function flagLabels(row) {
  return flagNames(row).map((flag) => createElement("span", "flag", flag));
}

function formatCost(cost) {
  return cost === null ? "" : `$${cost.toFixed(cost < 1 ? 4 : 2)}`;
}

const allRows = readRows();

// A column without `render` shows its field as it is. A column that is unknown in every row is left out.
const columns = [
  { field: "instance", title: "instance", render: (row) => createElement("button", "", row.instance) },
  { field: "entry", title: "model" },
  { field: "index", title: "#" },
  { field: "id", title: "id" },
  { field: "outcome", title: "outcome", render: outcomeLabel },
  { field: "file", title: "file", render: (row) => checkMark(row.file) },
  { field: "function", title: "function", render: (row) => checkMark(row.function) },
  { field: "applied", title: "applied", render: (row) => checkMark(row.applied) },
  { field: "compiled", title: "compiled", render: (row) => checkMark(row.compiled) },
  { field: "lines", title: "lines" },
  { field: "cost", title: "cost", render: (row) => formatCost(row.cost) },
  { field: "reason", title: "reason", render: (row) => createElement("span", "", ...flagLabels(row), row.reason) },
].filter((column) => allRows.some((row) => row[column.field] !== null));

const view = {
  // The rows that pass the filters, in sorted order.
  rows: allRows,
  firstShown: 0,
  opened: 0,
  sortField: "position",
  isAscending: true,
};

// Returns a function that tells whether a row passes the filters as they are set now.
function currentFilter() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const entry = byId("entry").value;
  const outcome = byId("outcome").value;
  const stage = byId("stage").value;
  return (row) =>
    (!entry || row.entry === entry) &&
    (!outcome || row.outcome === outcome) &&
    (!stage || STAGE_FILTERS[stage](row)) &&
    words.every((word) => row.searchText.includes(word));
}

// Unknown values go last in both directions.
function compareRows(firstRow, secondRow) {
  const first = firstRow[view.sortField];
  const second = secondRow[view.sortField];
  if (first === second) {
    return 0;
  }
  if (first === null || second === null) {
    return first === null ? 1 : -1;
  }
  const order = first < second ? -1 : 1;
  return view.isAscending ? order : -order;
}

function filterAndSort() {
  view.rows = allRows.filter(currentFilter()).sort(compareRows);
  drawPage(0);
}

function sortBy(field, heading) {
  view.isAscending = view.sortField === field ? !view.isAscending : true;
  view.sortField = field;
  for (const other of byId("heading").children) {
    other.removeAttribute("aria-sort");
  }
  heading.setAttribute("aria-sort", view.isAscending ? "ascending" : "descending");
  filterAndSort();
}

function tableRow(row, index) {
  const content = (column) => (column.render ? column.render(row) : (row[column.field] ?? ""));
  const element = createElement("tr", "", ...columns.map((column) => createElement("td", "", content(column))));
  element.onclick = () => openResult(index);
  return element;
}

function drawPage(first) {
  const total = view.rows.length;
  const shown = view.rows.slice(first, first + ROWS_PER_PAGE);
  view.firstShown = first;
  byId("rows").replaceChildren(...shown.map((row, offset) => tableRow(row, first + offset)));
  byId("count").textContent = total > 0 ? `${first + 1} to ${first + shown.length} of ${total}` : "none fits";
  byId("previous").disabled = first === 0;
  byId("next").disabled = first + ROWS_PER_PAGE >= total;
}

// The dialog.

// Returns the chunk's texts, and the details of its results by position. details.rs packs them.
async function unpackChunk(number) {
  const bytes = Uint8Array.from(atob(byId(`chunk-${number}`).textContent), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

// Neighbouring lines of one style share an element, since a log may have tens of thousands of lines.
function highlight(text, styles) {
  const runs = [];
  for (const line of text.replace(/\n$/, "").split("\n")) {
    const className = styles.find((style) => style.pattern.test(line))?.className ?? "";
    if (runs.at(-1)?.className !== className) {
      runs.push({ className, text: "" });
    }
    runs.at(-1).text += `${line}\n`;
  }
  const block = createElement("pre", "");
  for (const run of runs) {
    block.append(createElement("span", run.className, run.text));
  }
  return block;
}

function textSection({ id, title, subtitle = "", text, styles = [], ifEmpty }) {
  const heading = createElement("h3", "", title, createElement("small", "", subtitle));
  const body = text ? highlight(text, styles) : createElement("p", "caption", ifEmpty);
  const section = createElement("div", "", heading, body);
  section.id = id;
  return section;
}

function verdictLine(row, reason) {
  return createElement("p", "", outcomeLabel(row), ...flagLabels(row), reason);
}

function diffSections(details, texts) {
  const patch = textSection({
    id: "patch",
    title: "Patch",
    subtitle: details.functions.join(", "),
    text: texts[details.patch],
    styles: DIFF_STYLES,
    ifEmpty: details.patch === null ? "The patch was not kept." : "The patch is empty.",
  });
  const gold = textSection({
    id: "gold",
    title: "Gold",
    subtitle: details.goldFunctions.join(", "),
    text: texts[details.gold],
    styles: DIFF_STYLES,
    ifEmpty: "Gold is not at hand.",
  });
  return createElement("div", "diffs", patch, gold);
}

function failedTestsSection(details) {
  const lines = [...details.failed];
  const unnamed = details.failedCount - details.failed.length;
  if (unnamed > 0) {
    lines.push(`and ${unnamed} more`);
  }
  return textSection({ id: "failed", title: "Failed tests", text: lines.join("\n"), ifEmpty: "None." });
}

function logSection(row, details, texts) {
  return textSection({
    id: "log",
    title: "Log",
    subtitle: details.logName ? `proofbox logs --index ${row.index} --file ${details.logName}` : "",
    text: texts[details.log],
    styles: LOG_STYLES,
    ifEmpty: "No log was kept.",
  });
}

// Returns the elements of the dialog's body.
async function describe(row) {
  if (row.chunk === null) {
    const hint = `There was no room for more. See proofbox logs --index ${row.index}.`;
    return [verdictLine(row, row.reason), createElement("p", "caption", hint)];
  }
  const [texts, detailsByPosition] = await unpackChunk(row.chunk);
  const details = detailsByPosition[row.position];
  return [
    verdictLine(row, details.reason),
    diffSections(details, texts),
    failedTestsSection(details),
    logSection(row, details, texts),
  ];
}

function scrollLogToFailure() {
  const log = document.querySelector("#log pre");
  if (!log) {
    return;
  }
  const failure = log.querySelector(".trouble");
  log.scrollTop = failure ? failure.offsetTop - log.offsetTop - 60 : log.scrollHeight;
}

async function openResult(index) {
  const row = view.rows[index];
  if (!row) {
    return;
  }
  view.opened = index;
  const body = await describe(row).catch((error) => [
    createElement("p", "note", `This browser cannot unpack it: ${error}`),
  ]);
  // The reader may have opened another result while this one was being unpacked.
  if (view.opened !== index) {
    return;
  }
  byId("details-title").textContent = `${row.instance} · ${row.entry} · #${row.index}`;
  byId("details-body").replaceChildren(...body);
  byId("earlier").disabled = index === 0;
  byId("later").disabled = index + 1 === view.rows.length;
  if (!byId("details").open) {
    byId("details").showModal();
  }
  scrollLogToFailure();
}

// Start-up.

function addHeadings() {
  for (const column of columns) {
    const heading = createElement("th", "", createElement("button", "", column.title));
    heading.onclick = () => sortBy(column.field, heading);
    byId("heading").append(heading);
  }
}

function distinct(values) {
  return [...new Set(values)].sort();
}

function addMenu(id, choices) {
  for (const choice of choices) {
    byId(id).append(new Option(choice, choice));
  }
  byId(id).oninput = filterAndSort;
}

addHeadings();
addMenu("entry", distinct(allRows.map((row) => row.entry)));
addMenu("outcome", distinct(allRows.map((row) => row.outcome)));
addMenu("stage", Object.keys(STAGE_FILTERS));
byId("search").oninput = filterAndSort;
byId("previous").onclick = () => drawPage(view.firstShown - ROWS_PER_PAGE);
byId("next").onclick = () => drawPage(view.firstShown + ROWS_PER_PAGE);
byId("earlier").onclick = () => openResult(view.opened - 1);
byId("later").onclick = () => openResult(view.opened + 1);
byId("close").onclick = () => byId("details").close();
filterAndSort();
