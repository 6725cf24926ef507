// A section with a table that can be filtered, sorted and paged. page.html's macro `list` makes its elements.

class List {
  // The rows that pass the filters, in sorted order.
  rows = [];
  drawnFor = null;

  // A column has a `key`, a `title`, a `value` of a row to sort by, and may `render` the row otherwise.
  // Each of the section's controls is named after its key in the view. `makeFilter` gets their values.
  constructor({ id, address, allRows, columns, makeFilter, rowsPerPage, sortKey, pageKey }) {
    Object.assign(this, { id, address, allRows, makeFilter, rowsPerPage, sortKey, pageKey });
    this.section = byId(id);
    this.controls = [...this.section.querySelectorAll(".filters [name]")];
    this.keys = [...this.controls.map((control) => control.name), sortKey, pageKey];
    this.columns = columns.filter((column) => allRows.some((row) => column.value(row) !== null));
    this.part("thead tr").append(...this.columns.map((column) => this.heading(column)));
    for (const control of this.controls) {
      control.oninput = () => this.change({ [control.name]: control.value });
    }
    this.part(".clear").onclick = () => this.change(this.emptyView());
    this.part(".previous").onclick = () => this.change({ [pageKey]: this.page - 1 });
    this.part(".next").onclick = () => this.change({ [pageKey]: this.page + 1 });
  }

  part(selector) {
    return this.section.querySelector(selector);
  }

  // Returns the keys that put this list back as it began.
  emptyView() {
    return Object.fromEntries(this.keys.map((key) => [key, ""]));
  }

  change(keys) {
    this.address.change({ at: this.id, [this.pageKey]: "", ...keys });
  }

  heading(column) {
    const heading = createElement("th", `column-${column.key}`, createElement("button", "", column.title));
    const ascending = column.key;
    const descending = `-${column.key}`;
    const [firstOrder, secondOrder] = column.startsWithLargest ? [descending, ascending] : [ascending, descending];
    heading.onclick = () => {
      const isSortedSo = this.address.view[this.sortKey] === firstOrder;
      this.change({ [this.sortKey]: isSortedSo ? secondOrder : firstOrder });
    };
    return heading;
  }

  draw(view) {
    // Rows that are left alone keep the keyboard's focus while a result is open.
    const settings = JSON.stringify(this.keys.map((key) => view[key] ?? ""));
    if (settings === this.drawnFor) {
      return;
    }
    this.drawnFor = settings;
    const values = this.setControls(view);
    this.part(".clear").hidden = Object.values(values).every((value) => value === "");
    this.rows = this.allRows.filter(this.makeFilter(values));
    this.sort(view[this.sortKey] ?? "");
    this.drawPage(Number.parseInt(view[this.pageKey]) || 1);
  }

  // Returns the values that the controls have taken. A menu refuses one that it does not offer.
  setControls(view) {
    for (const control of this.controls) {
      control.value = view[control.name] ?? "";
      if (control.selectedIndex === -1) {
        control.value = "";
      }
    }
    return Object.fromEntries(this.controls.map((control) => [control.name, control.value]));
  }

  // `order` is a column's key, with a `-` before it for descending order.
  sort(order) {
    const isDescending = order.startsWith("-");
    const sorted = this.columns.find((column) => column.key === order.replace(/^-/, ""));
    for (const [position, column] of this.columns.entries()) {
      const direction = isDescending ? "descending" : "ascending";
      this.part("thead tr").children[position].ariaSort = column === sorted ? direction : null;
    }
    if (sorted) {
      this.rows.sort((first, second) => compareValues(sorted.value(first), sorted.value(second), isDescending));
    }
  }

  drawPage(wanted) {
    const total = this.rows.length;
    const lastPage = Math.max(1, Math.ceil(total / this.rowsPerPage));
    this.page = Math.min(Math.max(wanted, 1), lastPage);
    const first = (this.page - 1) * this.rowsPerPage;
    const shown = this.rows.slice(first, first + this.rowsPerPage);
    this.part("tbody").replaceChildren(...shown.map((row) => this.tableRow(row)));
    this.part(".count").textContent = total > 0 ? `${first + 1} to ${first + shown.length} of ${total}` : "none fits";
    this.part(".previous").disabled = this.page === 1;
    this.part(".next").disabled = this.page === lastPage;
  }

  tableRow(row) {
    const cells = this.columns.map((column) => {
      const content = column.render ? column.render(row) : (column.value(row) ?? "");
      return createElement("td", `column-${column.key}`, content);
    });
    return createElement("tr", "", ...cells);
  }
}

// Unknown values go last in both directions.
function compareValues(first, second, isDescending) {
  if (first === second) {
    return 0;
  }
  if (first === null || second === null) {
    return first === null ? 1 : -1;
  }
  const order = first < second ? -1 : 1;
  return isDescending ? -order : order;
}
