// Makes elements. All text reaches the page as text nodes and never as markup, because patches and logs are untrusted.
"use strict";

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

function createLink(address, ...children) {
  const link = createElement("a", "", ...children);
  link.href = address;
  return link;
}

// Reasons quote names and commands in backticks.
function prose(text) {
  const parts = text.split("`").map((part, position) => (position % 2 ? createElement("code", "", part) : part));
  return createElement("span", "", ...parts);
}

function outcomeLabel(outcome) {
  return outcome === null ? "" : createElement("span", `outcome ${outcome}`, outcome);
}

function flagLabel(name) {
  return createElement("span", "flag", name);
}

function checkMark(value) {
  if (value === null) {
    return "";
  }
  return value ? createElement("span", "yes", "✓") : createElement("span", "no", "✗");
}

function formatCost(cost) {
  return cost === null ? "" : `$${cost.toFixed(cost < 1 ? 4 : 2)}`;
}

// It writes a duration as the terminal's tables do.
function formatSeconds(seconds) {
  if (seconds < 60) {
    return `${seconds.toFixed(1)}s`;
  }
  const twoDigits = (number) => String(Math.floor(number)).padStart(2, "0");
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) {
    return `${minutes}m${twoDigits(seconds % 60)}s`;
  }
  return `${Math.floor(minutes / 60)}h${twoDigits(minutes % 60)}m`;
}

// `choices` holds pairs of a value and its label.
function addOptions(menu, choices) {
  for (const [value, label] of choices) {
    menu.append(new Option(label, value));
  }
}
