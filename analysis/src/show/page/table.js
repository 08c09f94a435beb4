// biome-ignore-all lint/correctness/noUnusedVariables: The page runs its files as one script, and later ones use these names.
// Builds a table that can be sorted and filtered.

const FIRST_ROWS = 12;

/** A column has a `title`, a `value` that it sorts by, and a `format`. `full` gives its tooltip. `choose`, if given, is told of a picked row. */
function sortableTable(rows, columns, choose) {
  const [body, more] = [html("tbody"), html("button", { class: "more" })];
  const filter = html("input", { type: "search", placeholder: "Filter", "aria-label": "Filter the rows" });
  let [order, showsAll, chosen] = [rows, false, choose && rows[0]];
  const cell = (column, row) => (column.value(row) === null ? "" : column.format(column.value(row), row));

  function line(row) {
    const cells = columns.map(column => html("td", { title: column.full?.(row) ?? cell(column, row) }, cell(column, row)));
    const element = html("tr", choose ? { tabindex: 0, class: row === chosen ? "chosen" : "" } : {}, ...cells);
    if (choose) {
      element.onclick = () => {
        body.querySelector(".chosen")?.classList.remove("chosen");
        element.classList.add("chosen");
        chosen = row;
        choose(row);
      };
      element.onkeydown = event => event.key === "Enter" && element.click();
    }
    return element;
  }

  function draw() {
    const wanted = filter.value.toLowerCase();
    const searched = columns.filter(column => column.isText);
    const found = order.filter(row => searched.some(column => cell(column, row).toLowerCase().includes(wanted)));
    body.replaceChildren();
    for (const row of showsAll ? found : found.slice(0, FIRST_ROWS)) body.append(line(row));
    more.hidden = found.length <= FIRST_ROWS;
    more.textContent = showsAll ? "Show fewer" : `Show all ${found.length}`;
  }

  const headings = columns.map(column => {
    const heading = html("th", { scope: "col", title: column.hint ?? "" }, html("button", {}, column.title));
    heading.onclick = () => {
      const now = heading.getAttribute("aria-sort");
      const rises = now ? now === "descending" : Boolean(column.isText);
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", rises ? "ascending" : "descending");
      const collator = new Intl.Collator("en", { numeric: true });
      const compare = (a, b) => (typeof a === "string" ? collator.compare(a, b) : a - b) * (rises ? 1 : -1);
      order = [...rows].sort((first, second) => {
        const [a, b] = [column.value(first), column.value(second)];
        return a === null || b === null ? (a === null) - (b === null) : compare(a, b);
      });
      draw();
    };
    return heading;
  });
  filter.oninput = draw;
  more.onclick = () => {
    showsAll = !showsAll;
    draw();
  };
  draw();
  const table = html("div", { class: "scroll" }, html("table", {}, html("thead", {}, html("tr", {}, ...headings)), body));
  return rows.length > FIRST_ROWS ? [table, html("div", { class: "tools" }, filter, more)] : [table];
}
