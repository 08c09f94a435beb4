// biome-ignore-all lint/correctness/noUnusedVariables: page.js follows this file in one script, and uses its names.
// biome-ignore lint/suspicious/noRedundantUseStrict: The page runs this as a classic script, not as a module.
"use strict";
// Makes elements, formats numbers, and draws the chart of one value by rank. All text goes in as text nodes.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function scaled(value, units) {
  let at = 0;
  for (; Math.abs(value) >= 999.5 && at + 1 < units.length; at++) value /= 1000;
  const decimals = at === 0 ? 0 : (Math.abs(value) < 99.95) + (Math.abs(value) < 9.995);
  return value === 0 ? "0" : `${value.toFixed(decimals)} ${units[at]}`;
}
const formats = {
  ns: value => scaled(value, ["ns", "µs", "ms", "s"]),
  bytes: value => scaled(value, ["B", "kB", "MB", "GB", "TB", "PB"]),
  samples: value => value.toLocaleString("en", { maximumFractionDigits: 1 }),
  share: value => `${(100 * value).toFixed(1)}%`,
  text: value => value,
};

/** Returns the lowest of 1, 2, 5, 10, 20 and so on that is at least `least`. */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(Math.max(least, 1)));
  return power * [1, 2, 5, 10].find(factor => factor * power >= least);
}

/** Draws the chart. `values` has null for a rank without a report. Where ranks outnumber pixels, a bar shows the largest of its ranks. */
function rankChart(ranks, title, values, format) {
  const [height, left, top, bottom] = [170, 62, 20, 24];
  const picture = svg("svg", { role: "img", "aria-label": `${title}, by rank` });
  const [caption, readout, sorted] = [html("b", {}, title), html("output"), html("input", { type: "checkbox" })];
  const figure = html("figure", {},
    html("figcaption", {}, caption, html("label", { class: "faint" }, sorted, " largest first")), picture, readout);
  const describe = index =>
    `${/^\d+$/.test(ranks[index].label) ? "rank " : ""}${ranks[index].label}${ranks[index].node ? ` on ${ranks[index].node}` : ""}: ` +
    (values[index] === null ? "no report" : format(values[index]));

  function draw() {
    const width = picture.clientWidth;
    const known = values.flatMap((value, index) => (value === null ? [] : [index]));
    if (width <= left || known.length === 0) return;
    const largest = group => group.reduce((best, index) => ((values[index] ?? -1) > (values[best] ?? -1) ? index : best));
    const [most, least] = [largest(known), known.reduce((best, index) => (values[index] < values[best] ? index : best))];
    const mean = known.reduce((sum, index) => sum + values[index], 0) / known.length;
    const order = [...values.keys()];
    if (sorted.checked) order.sort((a, b) => (values[b] ?? -1) - (values[a] ?? -1));

    const each = Math.ceil(order.length / (width - left));
    const groups = Array.from({ length: Math.ceil(order.length / each) }, (_, at) => order.slice(at * each, (at + 1) * each));
    const [slot, step] = [Math.min((width - left) / groups.length, 120), roundStep(values[most] / 5)];
    const lines = Math.max(Math.ceil(values[most] / step), 1);
    const [base, right] = [height - bottom, left + slot * groups.length];
    const y = value => base - (Math.max(value, 0) / (step * lines)) * (base - top);
    const gap = slot >= 5 ? slot / 5 : 0;
    const bar = (at, upTo) => `M${left + at * slot + gap / 2} ${base}V${upTo}h${slot - gap}V${base}Z`;
    const bars = height => groups.map((group, at) => height(group) === null ? "" : bar(at, height(group))).join("");

    const parts = [];
    for (let line = 0; line <= lines; line++) {
      const level = y(line * step);
      parts.push(svg("line", { class: "grid", x1: left, x2: right, y1: level, y2: level }));
      parts.push(svg("text", { x: left - 6, y: level + 4, "text-anchor": "end" }, format(line * step)));
    }
    parts.push(svg("path", { class: "gaps", d: bars(group => (group.some(index => values[index] === null) ? base + 5 : null)) }));
    parts.push(svg("path", { class: "bars", d: bars(group => (values[largest(group)] === null ? null : y(values[largest(group)]))) }));
    const peak = groups.findIndex(group => group.includes(most));
    if (known.length > 1) {
      parts.push(svg("path", { class: "top", d: bar(peak, y(values[most])) }));
      parts.push(svg("path", { class: "top", d: `M${left + (peak + 0.5) * slot} ${y(values[most]) - 3}l-5 -9h10Z` }));
      parts.push(svg("line", { class: "mean", x1: left, x2: right, y1: y(mean), y2: y(mean) }));
    }
    const short = label => (label.length > 14 ? `…${label.slice(-13)}` : label);
    const labelWidth = 8 * ranks.reduce((longest, rank) => Math.max(longest, short(rank.label).length), 0) + 12;
    const every = 2 ** Math.ceil(Math.log2(Math.max(labelWidth / slot, 1)));
    for (let at = 0; at < groups.length; at += every) {
      const x = left + (at + 0.5) * slot;
      if (x + labelWidth / 2 > width && at > 0) break;
      parts.push(svg("text", { class: "tick", x, y: height - 6, "text-anchor": "middle" }, short(ranks[groups[at][0]].label)));
    }
    const cursor = svg("path", { class: "cursor" });
    picture.replaceChildren(...parts, cursor);

    picture.onpointerleave = () => {
      cursor.setAttribute("d", "");
      readout.textContent = `Most: ${describe(most)}. Least: ${describe(least)}. Mean (dashed): ${format(mean)}.` +
        (known.length < values.length ? " Marked below the axis: no report." : "");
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
    picture.setAttribute("aria-label", `${newTitle}, by rank`);
    draw();
  }
  return { figure, draw, show };
}
