// biome-ignore-all lint/correctness/noUnusedVariables: The page runs its files as one script, and later ones use these names.
// The data of a page, and the parts that the summary's page and that of a comparison share.

const data = JSON.parse(document.getElementById("data").textContent);

const textColumn = (title, value) => ({ title, value, format: formats.text, isText: true });
const timeColumn = (title, value, hint) => ({ title, value, hint, format: formats.ns });
const section = (id, title, ...children) => html("section", { id }, html("h2", {}, title), ...children);
/** Keeps the columns that have a value in some row. */
const filled = (rows, columns) => columns.filter(column => rows.some(row => column.value(row) !== null));
const tableOf = (rows, columns, choose) => sortableTable(rows, filled(rows, columns), choose);
/** Sets the names that a sentence has in backticks as code. */
const marked = text => text.split("`").map((part, at) => (at % 2 ? html("code", {}, part) : part));
