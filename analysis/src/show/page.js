// Builds the page from its data: the notices, the charts by rank, and the sortable tables.

const FIRST_ROWS = 12;
const data = JSON.parse(document.getElementById("data").textContent);

/** A column has a `title`, a `value` that it sorts by, and a `format`. `choose`, if given, is told of a picked row. */
function sortableTable(rows, columns, choose) {
  const [body, more] = [html("tbody"), html("button", { class: "more" })];
  const filter = html("input", { type: "search", placeholder: "Filter", "aria-label": "Filter the rows" });
  let [order, showsAll, chosen] = [rows, false, choose && rows[0]];
  const cell = (column, row) => (column.value(row) === null ? "" : column.format(column.value(row), row));

  function line(row) {
    const cells = columns.map(column => html("td", { title: cell(column, row) }, cell(column, row)));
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

const capital = text => text[0].toUpperCase() + text.slice(1);
const textColumn = (title, value) => ({ title, value, format: formats.text, isText: true });
const charts = [];

function chart(title, values, format) {
  charts.push(rankChart(data.ranks, title, values, format));
  return charts.at(-1);
}

function ranksSection() {
  const columns = [
    { title: "Rank", value: index => index, format: index => data.ranks[index].label, isText: true },
    textColumn("Node", index => data.ranks[index].node),
    textColumn("State", index => data.ranks[index].state),
    ...data.measures.map(({ title, values }) => ({ title: capital(title), value: index => values[index], format: formats.ns })),
  ];
  const compared = data.ranks.length > 1 ? data.measures : [];
  return html("section", { id: "ranks" }, html("h2", {}, "Ranks"), html("p", {}, data.slowest ?? ""),
    ...compared.map(({ title, values }) => chart(capital(title), values, formats.ns).figure),
    ...sortableTable([...data.ranks.keys()], columns));
}

function tableSection(table) {
  const format = formats[table.unit];
  const ofRanks = "Of the ranks' totals; a rank without this name counts as 0";
  const columns = [
    textColumn("Name", row => row.name),
    { title: "Share", value: row => (table.total > 0 ? row.all.total / table.total : null), format: formats.share },
    { title: table.unit === "ns" ? "Total" : "Samples", value: row => row.all.total, format },
    table.unit === "ns" && { title: "Count", value: row => row.all.count, format: formats.samples },
    table.unit === "ns" && { title: "Each", hint: "The mean length of one", value: row => row.all.total / row.all.count, format },
    table.id === "cuda_memory" && { title: "Bytes", value: row => row.all.bytes, format: formats.bytes },
    ...["min", "mean", "max"].map(key => ({ title: capital(key), hint: ofRanks, value: row => row.spread[key], format })),
    { title: "At rank", hint: "The rank with the maximum", value: row => row.spread.max_rank_index, format: index => data.ranks[index].label },
  ].filter(Boolean);
  const own = data.ranks.length > 1 && chart(table.rows[0].name, table.rows[0].values, format);
  const notes = [
    own ? "Min, mean and max are over ranks. Pick a row to chart it." : "",
    table.names > table.rows.length ? `These are the top ${table.rows.length} of ${table.names}; --csv has all.` : "",
  ];
  return html("section", { id: table.id }, html("h2", {}, table.title), html("div", { class: "faint" }, notes.join(" ")),
    own ? own.figure : "", ...sortableTable(table.rows, columns, own && (row => own.show(row.name, row.values))));
}

function noticeList() {
  const list = html("ul", { class: "notices" });
  for (const { kind, who, text } of data.notices) {
    const isMild = ["Warning", "Not profiled"].includes(kind);
    list.append(html("li", { class: isMild ? "mild" : "" }, html("b", {}, `${kind}, ${who}: `), text));
  }
  return list;
}

document.title = `${data.title}: slurm-nsys summary`;
const links = [{ id: "ranks", title: "Ranks" }, ...data.tables].map(({ id, title }) => html("a", { href: `#${id}` }, title));
document.body.append(html("main", {},
  html("h1", {}, data.headline), html("nav", {}, ...links), noticeList(), ranksSection(), ...data.tables.map(tableSection)));
for (const own of charts) own.draw();
