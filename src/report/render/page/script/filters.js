// Decides which results the table lists.

function isFailure(result) {
  return !["resolved", "infra_error"].includes(result.outcome);
}

// A stage is null where it is unknown, so "not reached" is tested with `=== false`.
const STAGE_FILTERS = [
  ...data.stages.map((stage) => ({
    key: stage.key,
    title: `Reached ${stage.title}`,
    fits: (reached) => reached[stage.key] === true,
  })),
  {
    key: "missed_files",
    title: "Missed gold's files",
    fits: (reached) => reached.localised_file === false,
  },
  {
    key: "missed_functions",
    title: "Right file, wrong function",
    fits: (reached) => reached.localised_file && reached.localised_function === false,
  },
  {
    key: "failed_in_function",
    title: "Right function, unresolved",
    fits: (reached) => reached.localised_function && !reached.passed,
  },
  {
    key: "resolved_elsewhere",
    title: "Resolved elsewhere",
    fits: (reached) => reached.passed && (reached.localised_file === false || reached.localised_function === false),
  },
  {
    key: "not_applied",
    title: "Not applied",
    fits: (reached) => reached.applied === false,
  },
  {
    key: "not_compiled",
    title: "Applied, not compiled",
    fits: (reached) => reached.applied && reached.compiled === false,
  },
  {
    key: "not_passed",
    title: "Compiled, unresolved",
    fits: (reached) => reached.compiled && !reached.passed,
  },
];

const lowerCaseTests = data.tests.map((name) => name.toLowerCase());

// Returns a function that tells whether a result has failed a test with `text` in its name.
function failedTestFilter(text) {
  const fits = lowerCaseTests.map((name) => name.includes(text));
  return (result) => result.failures.some((test) => fits[test]);
}

function wordFilter(word) {
  if (/^#\d+$/.test(word)) {
    const index = Number(word.slice(1));
    return (result) => result.index === index;
  }
  const hasFailedSuchTest = failedTestFilter(word);
  return (result) => result.searchText.includes(word) || hasFailedSuchTest(result);
}

function searchFilter(search) {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  const filters = words.map(wordFilter);
  const hasEveryWord = (result) => filters.every((fits) => fits(result));
  if (words.length < 2) {
    return hasEveryWord;
  }
  // In a test's name, such as "issue #8", a number is not a result's.
  const hasFailedThatTest = failedTestFilter(words.join(" "));
  return (result) => hasEveryWord(result) || hasFailedThatTest(result);
}

// Each takes the value of the control of that name, and returns a function that tells whether a result fits.
const RESULT_FILTERS = {
  search: searchFilter,
  instance: (id) => (result) => result.instance === id,
  entry: (position) => (result) => result.entry === Number(position),
  outcome: (outcome) => (outcome === "failure" ? isFailure : (result) => result.outcome === outcome),
  stage: (key) => {
    const stage = STAGE_FILTERS.find((filter) => filter.key === key);
    return (result) => stage.fits(result.reached);
  },
  suspicion: (name) => (result) => result.suspicions.some((own) => name === "any" || own === name),
  test: (name) => {
    const test = data.tests.indexOf(name);
    return (result) => result.failures.includes(test);
  },
};

function makeResultFilter(values) {
  const chosen = Object.entries(values).filter(([, value]) => value !== "");
  const filters = chosen.map(([name, value]) => RESULT_FILTERS[name](value));
  return (result) => filters.every((fits) => fits(result));
}
