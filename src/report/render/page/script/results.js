// The table of results.

function timeTaken(result) {
  if (result.isFromStore) {
    return "stored";
  }
  return result.seconds === null ? "" : formatSeconds(result.seconds);
}

function transcriptLink(result, text) {
  if (result.transcript === null) {
    return "";
  }
  const link = createLink(result.transcript, text);
  link.target = "_blank";
  link.rel = "noreferrer";
  return link;
}

function stageColumn(key, title) {
  const value = (result) => result.reached[key];
  return { key: title, title, value, render: (result) => checkMark(value(result)) };
}

const RESULT_COLUMNS = [
  {
    key: "instance",
    title: "instance",
    value: (result) => result.instance,
    render: (result) => createLink(addressOf({ result: result.position }), result.instance),
  },
  {
    key: "outcome",
    title: "outcome",
    value: (result) => result.outcome,
    render: (result) => outcomeLabel(result.outcome),
  },
  { key: "model", title: "model", value: (result) => result.model },
  { key: "index", title: "#", value: (result) => result.index },
  { key: "id", title: "id", value: (result) => result.id },
  stageColumn("localised_file", "file"),
  stageColumn("localised_function", "function"),
  stageColumn("applied", "applied"),
  stageColumn("compiled", "compiled"),
  { key: "lines", title: "lines", value: (result) => result.lines, startsWithLargest: true },
  { key: "time", title: "time", value: (result) => result.seconds, render: timeTaken, startsWithLargest: true },
  {
    key: "cost",
    title: "cost",
    value: (result) => result.cost,
    render: (result) => formatCost(result.cost),
    startsWithLargest: true,
  },
  {
    key: "agent",
    title: "agent",
    value: (result) => result.transcript,
    render: (result) => transcriptLink(result, "transcript"),
  },
  {
    key: "reason",
    title: "reason",
    value: (result) => result.reason,
    render: (result) => createElement("span", "", ...result.suspicions.map(flagLabel), prose(result.reason)),
  },
];

function distinctChoices(values) {
  return [...new Set(values)].sort().map((value) => [value, value]);
}

function createResultList(address) {
  const stages = STAGE_FILTERS.map((filter) => [filter.key, filter.title]);
  addOptions(byId("entry"), data.entries.entries());
  addOptions(byId("outcome"), distinctChoices(allResults.map((result) => result.outcome)));
  addOptions(byId("stage"), stages);
  addOptions(byId("suspicion"), distinctChoices(allResults.flatMap((result) => result.suspicions)));
  return new List({
    id: "results",
    address,
    allRows: allResults,
    columns: RESULT_COLUMNS,
    makeFilter: makeResultFilter,
    rowsPerPage: 100,
    sortKey: "sort",
    pageKey: "page",
  });
}

// Only links choose an instance or a test. Its control shows while it is set, so that the reader sees why rows are gone.
function showLinkedFilters() {
  for (const label of document.querySelectorAll(".linked-filter")) {
    label.hidden = label.control.value === "";
  }
}
