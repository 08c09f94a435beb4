// biome-ignore-all lint/correctness/noUnusedVariables: The page runs its files as one script, and later ones use these names.
// biome-ignore lint/suspicious/noRedundantUseStrict: The page runs this as a classic script, not as a module.
"use strict";
// Makes elements and formats numbers. All text goes in as text nodes.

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
  rate: value => value.toFixed(1),
  text: value => value,
};

/** Names a worker with its node. */
const placed = worker => `${worker.name}${worker.node ? ` on ${worker.node}` : ""}`;
