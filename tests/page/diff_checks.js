// Runs inside the page of a comparison, and adds its verdict to it.

const firstRow = [...document.querySelectorAll("#parts tbody tr:first-child td")].map(cell => cell.textContent);
const checks = {
  headline: document.querySelector("h1").textContent.startsWith("An iteration of step went from 40.0 ms to 20.0 ms: 50.0% less"),
  row: firstRow.slice(0, 4).join("|") === `range ${HOSTILE}|30.0 ms|10.0 ms|-20.0 ms`,
  bar: document.querySelector(".changes .less .faster")?.getBoundingClientRect().width > 50,
  "no markup": !document.querySelector("img") && document.title.endsWith("slurm-nsys diff"),
};
const failed = Object.keys(checks).filter(name => !checks[name]);
document.body.append(html("pre", { id: "verdict" }, failed.length > 0 ? `${failed}: ${firstRow}` : "passed"));
