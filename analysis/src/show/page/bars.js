// biome-ignore-all lint/correctness/noUnusedVariables: The page runs its files as one script, and later ones use these names.
// Draws one value for each worker as a bar.

/** Returns the lowest of 1, 2, 5, 10, 20 and so on that is at least `least`. */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(Math.max(least, 1)));
  return power * [1, 2, 5, 10].find(factor => factor * power >= least);
}

/** Draws the chart. Where workers outnumber pixels, a bar shows the largest of its workers. Only a blamed worker is highlighted. */
function barChart(workers, title, values, format) {
  const [height, left, top, bottom] = [170, 62, 20, 24];
  const picture = svg("svg", { role: "img", "aria-label": `${title}, by worker` });
  const [caption, readout, sorted] = [html("b", {}, title), html("output"), html("input", { type: "checkbox" })];
  const figure = html("figure", {},
    html("figcaption", {}, caption, html("label", { class: "faint" }, sorted, " largest first")), picture, readout);
  const describe = index => `${placed(workers[index])}: ${format(values[index])}`;

  function draw() {
    const width = picture.clientWidth;
    const known = [...values.keys()];
    if (width <= left || known.length === 0) return;
    const largest = group => group.reduce((best, index) => (values[index] > values[best] ? index : best));
    const [most, least] = [largest(known), known.reduce((best, index) => (values[index] < values[best] ? index : best))];
    const mean = known.reduce((sum, index) => sum + values[index], 0) / known.length;
    const order = [...values.keys()];
    if (sorted.checked) order.sort((a, b) => values[b] - values[a]);

    const each = Math.ceil(order.length / (width - left));
    const groups = Array.from({ length: Math.ceil(order.length / each) }, (_, at) => order.slice(at * each, (at + 1) * each));
    const [slot, step] = [Math.min((width - left) / groups.length, 120), roundStep(values[most] / 5)];
    const lines = Math.max(Math.ceil(values[most] / step), 1);
    const [base, right] = [height - bottom, left + slot * groups.length];
    const y = value => base - (Math.max(value, 0) / (step * lines)) * (base - top);
    const gap = slot >= 5 ? slot / 5 : 0;
    const bar = (at, upTo) => `M${left + at * slot + gap / 2} ${base}V${upTo}h${slot - gap}V${base}Z`;

    const parts = [];
    for (let line = 0; line <= lines; line++) {
      const level = y(line * step);
      parts.push(svg("line", { class: "grid", x1: left, x2: right, y1: level, y2: level }));
      parts.push(svg("text", { x: left - 6, y: level + 4, "text-anchor": "end" }, format(line * step)));
    }
    parts.push(svg("path", { class: "bars", d: groups.map((group, at) => bar(at, y(values[largest(group)]))).join("") }));
    for (const [at, group] of groups.entries()) {
      const blamed = group.find(index => workers[index].blamed);
      if (blamed === undefined) continue;
      parts.push(svg("path", { class: "blamed", d: bar(at, y(values[blamed])) }));
      parts.push(svg("path", { class: "blamed", d: `M${left + (at + 0.5) * slot} ${y(values[blamed]) - 3}l-5 -9h10Z` }));
    }
    parts.push(svg("line", { class: "mean", x1: left, x2: right, y1: y(mean), y2: y(mean) }));
    const short = ({ name }) => name.replace(/^rank /, "").replace(/^.+(.{17})$/u, "…$1");
    const labelWidth = 8 * workers.reduce((longest, worker) => Math.max(longest, short(worker).length), 0) + 12;
    const every = 2 ** Math.ceil(Math.log2(Math.max(labelWidth / slot, 1)));
    for (let at = 0; at < groups.length; at += every) {
      const x = left + (at + 0.5) * slot;
      if (x + labelWidth / 2 > width && at > 0) break;
      parts.push(svg("text", { class: "tick", x, y: height - 6, "text-anchor": "middle" }, short(workers[groups[at][0]])));
    }
    const cursor = svg("path", { class: "cursor" });
    picture.replaceChildren(...parts, cursor);

    picture.onpointerleave = () => {
      cursor.setAttribute("d", "");
      readout.textContent = `Most: ${describe(most)}. Least: ${describe(least)}. Mean (dashed): ${format(mean)}.`;
    };
    picture.onpointermove = event => {
      const at = Math.floor((event.clientX - picture.getBoundingClientRect().left - left) / slot);
      if (!groups[at]) return picture.onpointerleave();
      cursor.setAttribute("d", bar(at, top));
      readout.textContent = describe(largest(groups[at]));
    };
    picture.onpointerleave();
  }

  sorted.onchange = draw;
  addEventListener("resize", draw);
  function show(newTitle, newValues) {
    [caption.textContent, values] = [newTitle, newValues];
    picture.setAttribute("aria-label", `${newTitle}, by worker`);
    draw();
  }
  return { figure, draw, show };
}
