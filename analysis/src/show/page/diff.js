// Builds the page of a comparison: the verdict, a bar for each part's change, and the findings.

const MAX_BARS = 12;
const signed = ns => (ns > 0 ? "+" : "") + formats.ns(ns);
const judged = change => `${signed(change.change_ns)}${change.verdict === "noise" ? " (noise)" : ""}`;

function changeBars(parts) {
  const widest = Math.max(1, ...parts.map(part => Math.abs(part.leading.change_ns)));
  const line = part => {
    const change = part.leading;
    const bar = html("i", { class: change.verdict, style: `width: ${(100 * Math.abs(change.change_ns)) / widest}%` });
    return [
      html("span", { class: "label", title: part.full }, part.label),
      html("span", { class: "side less" }, change.change_ns < 0 ? bar : ""),
      html("span", { class: "side" }, change.change_ns > 0 ? bar : ""),
      html("span", {}, judged(change), part.where ? ` on ${part.where}` : ""),
    ];
  };
  return html("div", { class: "changes" }, ...parts.flatMap(line));
}

function partsSection() {
  const changeColumn = (title, change, hint) =>
    ({ title, hint, value: part => change(part)?.change_ns ?? null, format: (_, part) => judged(change(part)) });
  const columns = [
    { ...textColumn("Part", part => part.label), full: part => part.full },
    timeColumn("Before", part => part.average.before_ns, "For the average worker"),
    timeColumn("After", part => part.average.after_ns, "For the average worker"),
    changeColumn("Change", part => part.average),
    timeColumn("Noise", part => part.average.noise_ns, "A change up to this size gets no verdict"),
    changeColumn("At most", part => part.most, "The change from the worker with the most before to the one with the most after"),
  ];
  return section("parts", data.partsTitle, changeBars(data.parts.slice(0, MAX_BARS)), ...tableOf(data.parts, columns));
}

const findingsOf = (id, title, texts) =>
  texts.length > 0 ? section(id, title, html("ul", {}, ...texts.map(text => html("li", {}, ...marked(text))))) : "";

document.title = `${data.title}: slurm-nsys diff`;
document.body.append(html("main", {},
  html("h1", {}, ...marked(data.headline)),
  ...data.sides.map(side => html("p", { class: "faint run" }, side)),
  ...data.notes.map(note => html("p", {}, ...marked(note))),
  data.parts.length > 0 ? partsSection() : "",
  findingsOf("came", "Findings that came", data.came),
  findingsOf("went", "Findings that went", data.went)));
