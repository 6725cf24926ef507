// The parts of an open result: its verdict, what went wrong, its diff beside gold, and its logs.

const MAX_QUOTED_LINES = 6;

function section(id, headingParts, body) {
  const element = createElement("section", "", createElement("h3", "", ...headingParts), body);
  element.id = id;
  return element;
}

function remark(text) {
  return createElement("p", "caption", text);
}

// Returns the command that prints one of the result's files whole. Another harness's run has none.
function logsCommand(result, fileName) {
  if (result.logsCommand === null) {
    return fileName;
  }
  const command = `${data.logsCommands[result.logsCommand]} --index ${result.index} --file ${fileName}`;
  return createElement("code", "command", command);
}

function verdictLine(result, reason) {
  const line = createElement("p", "", outcomeLabel(result.outcome), prose(reason));
  line.id = "verdict";
  return line;
}

function factsLine(result, details) {
  const facts = [];
  for (const [list, count] of Object.entries(details.counts ?? {})) {
    if (count.total > 0) {
      facts.push(`${list.toUpperCase()} ${count.passed}/${count.total}`);
    }
  }
  if (result.isFromStore) {
    facts.push("a stored result");
  } else if (result.seconds !== null) {
    facts.push(`took ${formatSeconds(result.seconds)}`);
  }
  if (details.cpu.spent + details.cpu.saved > 0) {
    facts.push(`CPU time ${formatSeconds(details.cpu.spent)}, and ${formatSeconds(details.cpu.saved)} saved`);
  }
  if (result.cost !== null) {
    facts.push(`cost ${formatCost(result.cost)}`);
  }
  if (result.transcript !== null) {
    facts.push(transcriptLink(result, "the agent's transcript"));
  }
  const list = createElement("ul", "", ...facts.map((fact) => createElement("li", "", fact)));
  list.id = "facts";
  return list;
}

function suspicionLine(suspicion) {
  return createElement("p", "suspicion", flagLabel(suspicion.name), prose(suspicion.reason));
}

function failedTestsSections(result, details) {
  if (details.failed.length === 0) {
    return [];
  }
  const lines = [...details.failed];
  const unnamed = details.failedCount - details.failed.length;
  if (unnamed > 0) {
    lines.push(`and ${unnamed} more`);
  }
  const title = result.outcome === "resolved" ? "Tests that did not pass, and need not" : "Failed tests";
  return [section("failed", [title], listing(lines.join("\n")))];
}

// Repeats the first errors above the diffs, where they are seen without scrolling.
function errorSections(details, texts) {
  const log = details.logs.find((each) => each.isQuoted && each.troubles.length > 0);
  if (!log) {
    return [];
  }
  const lines = texts[log.text].split("\n");
  const quoted = log.troubles.slice(0, MAX_QUOTED_LINES).map((number) => lines[number]);
  return [section("errors", ["First errors"], listing(quoted.join("\n")))];
}

function diffSection({ id, title, functions, text, ifUnknown }) {
  let body = remark(text === undefined ? ifUnknown : "It is empty.");
  if (text) {
    body = diffListing(text);
  }
  return section(id, [title, createElement("small", "", functions.join(", "))], body);
}

function diffSections(details, texts) {
  const patch = diffSection({
    id: "patch",
    title: "Patch",
    functions: details.functions,
    text: texts[details.patch],
    ifUnknown: "The patch was not kept.",
  });
  const gold = diffSection({
    id: "gold",
    title: "Gold",
    functions: details.goldFunctions,
    text: texts[details.gold],
    ifUnknown: "Gold is not at hand.",
  });
  return [patch, gold];
}

function logSection(result, log, texts) {
  const block = logListing(texts[log.text], log);
  const heading = [log.title, createElement("small", "", logsCommand(result, log.fileName))];
  if (block.querySelectorAll(".trouble").length > 1) {
    const button = createElement("button", "", "Next error");
    button.onclick = () => focusOnNextTrouble(block);
    heading.push(button);
  }
  return section(log.id, heading, block);
}

// Returns the elements of the dialog's body.
async function describe(result) {
  if (result.chunk === null) {
    const hint = ["The page had no room for more. See ", logsCommand(result, "test_output.txt")];
    return [verdictLine(result, result.reason), createElement("p", "caption", ...hint)];
  }
  const { details, texts } = await unpackDetails(result);
  const logs = details.logs.map((log) => logSection(result, log, texts));
  return [
    verdictLine(result, details.reason),
    ...details.suspicions.map(suspicionLine),
    factsLine(result, details),
    createElement("div", "halves", ...failedTestsSections(result, details), ...errorSections(details, texts)),
    createElement("div", "halves", ...diffSections(details, texts)),
    ...(logs.length > 0 ? logs : [remark("No log was kept.")]),
  ];
}
