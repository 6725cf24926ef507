// Keeps the view in the address, after its `#`, so that it can be reloaded, shared and gone back to.
//
// A view maps keys to strings. `at` names the section to scroll to, and `result` is the one that is open.

function parseView(hash) {
  return Object.fromEntries(new URLSearchParams(hash.slice(1)));
}

function addressOf(view) {
  const pairs = Object.entries(view).filter(([, value]) => value !== "");
  return `#${new URLSearchParams(pairs)}`;
}

function scrollToSection(id) {
  if (id) {
    byId(id)?.scrollIntoView();
  }
}

class Address {
  view = {};

  // `draw` makes the page show a view.
  constructor(draw) {
    this.draw = draw;
  }

  // Shows what the address says, after the page has loaded or the reader has gone back or forward.
  read() {
    const view = parseView(location.hash);
    const wasVisited = history.state !== null;
    if (wasVisited) {
      this.show(view);
      return;
    }
    this.replace({ ...view, result: "" });
    scrollToSection(view.at);
    if (view.result) {
      this.push(view);
    }
  }

  // Makes a step that Back undoes. An open result always has such a step, so Back closes it.
  push(view) {
    history.pushState({}, "", addressOf(view));
    this.show(view);
  }

  replace(view) {
    history.replaceState({}, "", addressOf(view));
    this.show(view);
  }

  // Changes some keys in place, since Back should not have to undo each letter of a search.
  change(keys) {
    this.replace({ ...this.view, ...keys });
  }

  show(view) {
    this.view = view;
    this.draw(view);
  }
}
