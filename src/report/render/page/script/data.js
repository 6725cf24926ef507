// Reads what data.rs and details.rs have put into the page.

// The values of a result, in the order in which `result_row` in data.rs writes them.
const RESULT_FIELDS = [
  "instance",
  "entry",
  "index",
  "id",
  "outcome",
  "stages",
  "lines",
  "seconds",
  "isFromStore",
  "cost",
  "reason",
  "suspicions",
  "failures",
  "transcript",
  "logsCommand",
  "chunk",
];

const data = JSON.parse(byId("data").textContent);

function readResult(values, position) {
  const result = Object.fromEntries(RESULT_FIELDS.map((field, index) => [field, values[index]]));
  result.position = position;
  result.model = data.entries[result.entry];
  // A stage is null where it is unknown.
  result.reached = Object.fromEntries(data.stages.map((stage, index) => [stage.key, result.stages[index]]));
  const words = [result.instance, result.model, result.id, result.outcome, result.reason, ...result.suspicions];
  result.searchText = words.join(" ").toLowerCase();
  return result;
}

const allResults = data.results.map(readResult);

// Returns the result's details, and the texts that they refer to by number.
async function unpackDetails(result) {
  const packed = atob(byId(`chunk-${result.chunk}`).textContent);
  const bytes = Uint8Array.from(packed, (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const [texts, detailsByPosition] = await new Response(stream).json();
  return { texts, details: detailsByPosition[result.position] };
}
