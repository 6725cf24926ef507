// The table of instances, which also shows those on which two entries differ.

// Returns the share of the instance's candidates that an entry has resolved, or null if it has no verdict there.
function shareOf(instance, entry) {
  const share = instance.shares[entry];
  return share ? share[0] / share[1] : null;
}

function shareLabel(resolved, candidates) {
  let className = "";
  if (resolved === 0) {
    className = "no";
  } else if (resolved === candidates) {
    className = "yes";
  }
  return createElement("span", className, `${resolved}/${candidates}`);
}

function entryColumn(entry) {
  return {
    key: `entry-${entry}`,
    title: data.entries[entry],
    value: (instance) => shareOf(instance, entry),
    render: (instance) => (instance.shares[entry] ? shareLabel(...instance.shares[entry]) : ""),
  };
}

function instanceColumns() {
  // With one entry, its column would repeat the total.
  const entries = data.entries.length > 1 ? data.entries.slice(0, data.entriesByInstance) : [];
  return [
    {
      key: "instance",
      title: "instance",
      value: (instance) => instance.id,
      render: (instance) => createLink(addressOf({ at: "results", instance: instance.id }), instance.id),
    },
    {
      key: "resolved",
      title: "resolved",
      value: (instance) => (instance.candidates > 0 ? instance.resolved / instance.candidates : null),
      render: (instance) => (instance.candidates > 0 ? shareLabel(instance.resolved, instance.candidates) : ""),
    },
    ...entries.map((_, entry) => entryColumn(entry)),
    {
      key: "failure",
      title: "usual failure",
      value: (instance) => instance.usualFailure,
      render: (instance) => outcomeLabel(instance.usualFailure),
    },
    {
      key: "cpu",
      title: "CPU time",
      value: (instance) => instance.cpuSeconds,
      render: (instance) => formatSeconds(instance.cpuSeconds),
      startsWithLargest: true,
    },
    {
      key: "cost",
      title: "cost",
      value: (instance) => instance.cost,
      render: (instance) => formatCost(instance.cost),
      startsWithLargest: true,
    },
  ];
}

// An entry that is not chosen stands for every entry. Those without a verdict on the instance are passed over.
function doEntriesDiffer(instance, first, second) {
  const sharesOf = (entry) => {
    const entries = entry === "" ? Object.keys(instance.shares) : [entry];
    return entries.map((each) => shareOf(instance, each)).filter((share) => share !== null);
  };
  const others = sharesOf(second);
  return sharesOf(first).some((share) => others.some((other) => other !== share));
}

const INSTANCE_KINDS = {
  differing: (instance, { first, second }) => doEntriesDiffer(instance, first, second),
  never: (instance) => instance.candidates > 0 && instance.resolved === 0,
  always: (instance) => instance.candidates > 0 && instance.resolved === instance.candidates,
};

function makeInstanceFilter(values) {
  const text = values.find.trim().toLowerCase();
  const isOfKind = INSTANCE_KINDS[values.kind] ?? (() => true);
  return (instance) => instance.id.toLowerCase().includes(text) && isOfKind(instance, values);
}

function createInstanceList(address) {
  for (const menu of [byId("first"), byId("second")]) {
    addOptions(menu, data.entries.slice(0, data.entriesByInstance).entries());
  }
  return new List({
    id: "instances",
    address,
    allRows: data.instances,
    columns: instanceColumns(),
    makeFilter: makeInstanceFilter,
    rowsPerPage: 20,
    sortKey: "instance_sort",
    pageKey: "instance_page",
  });
}

// Shows the menus of the pair only while differences are listed, and then hides the other entries' columns.
function showChosenPair() {
  const isComparing = byId("kind").value === "differing";
  const pair = [byId("first").value, byId("second").value];
  byId("pair").hidden = !isComparing;
  const showsAll = !isComparing || pair.includes("");
  for (const cell of document.querySelectorAll("#instances [class^=column-entry-]")) {
    cell.hidden = !showsAll && !pair.some((entry) => cell.className === `column-entry-${entry}`);
  }
}
