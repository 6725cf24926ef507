// Shows a diff or a log, with some of its lines in colour.

const GAP_PATTERN = /^\[proofbox: \d+ bytes are left out here\]$/;
// A line gets the class of the first style whose pattern it matches.
const DIFF_STYLES = [
  { className: "gap", pattern: GAP_PATTERN },
  { className: "file", pattern: /^(diff |--- |\+\+\+ )/ },
  { className: "hunk", pattern: /^@@/ },
  { className: "added", pattern: /^\+/ },
  { className: "removed", pattern: /^-/ },
];
// This many pixels of a log stay in sight above the line that it is scrolled to.
const LOG_CONTEXT_HEIGHT = 60;

// Neighbouring lines of one class share an element, since a log may have tens of thousands of lines.
function listing(text, classOf = () => "") {
  const runs = [];
  for (const [number, line] of text.replace(/\n$/, "").split("\n").entries()) {
    const className = classOf(line, number);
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

function diffListing(text) {
  return listing(text, (line) => DIFF_STYLES.find((style) => style.pattern.test(line))?.className ?? "");
}

// trouble.rs has chosen the lines that say what went wrong, and the one to start at.
function logListing(text, log) {
  const troubles = new Set(log.troubles);
  const block = listing(text, (line, number) => {
    if (number === log.focus) {
      return "trouble focus";
    }
    if (troubles.has(number)) {
      return "trouble";
    }
    return GAP_PATTERN.test(line) ? "gap" : "";
  });
  block.className = "log";
  return block;
}

// A log with no line to start at shows its end, where tests print their summary.
function scrollLogToFocus(block) {
  const focus = block.querySelector(".focus");
  block.scrollTop = focus ? focus.offsetTop - LOG_CONTEXT_HEIGHT : block.scrollHeight;
}

// Moves the focus to the next line of trouble, and from the last to the first.
function focusOnNextTrouble(block) {
  const troubles = [...block.querySelectorAll(".trouble")];
  const current = troubles.findIndex((element) => element.classList.contains("focus"));
  troubles[current]?.classList.remove("focus");
  troubles[(current + 1) % troubles.length].classList.add("focus");
  scrollLogToFocus(block);
}
