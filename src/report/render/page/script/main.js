// Joins the parts, and follows the page's own links.

const address = new Address(draw);
const results = createResultList(address);
const instances = createInstanceList(address);
const dialog = new ResultDialog(address);

function draw(view) {
  results.draw(view);
  showLinkedFilters();
  instances.draw(view);
  showChosenPair();
  const isOpen = /^\d+$/.test(view.result ?? "");
  dialog.draw(isOpen ? allResults[view.result] : undefined, results.rows);
}

// A link that sets any of a list's keys replaces all of them. The rest of the view stays.
function follow(link) {
  const linked = parseView(link.hash);
  const view = { ...address.view };
  for (const list of [results, instances]) {
    if (list.keys.some((key) => key in linked)) {
      Object.assign(view, list.emptyView());
    }
  }
  address.push({ ...view, ...linked });
  scrollToSection(linked.at);
}

// Returns the link within the page that a click means. A row of a list stands for its first link.
function clickedLink(event) {
  const link = event.target.closest("a") ?? event.target.closest(".list tbody tr")?.querySelector("a");
  const wantsNewTab = event.ctrlKey || event.metaKey || event.shiftKey;
  return link?.getAttribute("href").startsWith("#") && !wantsNewTab ? link : null;
}

document.addEventListener("click", (event) => {
  const link = clickedLink(event);
  if (link) {
    event.preventDefault();
    follow(link);
  }
});
window.addEventListener("popstate", () => address.read());
address.read();
