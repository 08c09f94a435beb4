// biome-ignore-all lint/correctness/noUnusedVariables: The page runs its files as one script, and later ones use these names.
// Draws the pictures of the findings: workers by iteration, and the parts of each GPU's time.

const MAX_LINES = 16;

/** Returns at most MAX_LINES of the rows, in their order: the blamed ones, and others evenly spread. */
function someRows(rows, isBlamed) {
  const blamed = new Set(rows.filter(isBlamed).slice(0, MAX_LINES / 2));
  const every = Math.ceil((rows.length - blamed.size) / (MAX_LINES - blamed.size));
  let others = 0;
  return rows.filter(row => blamed.has(row) || others++ % every === 0);
}

const rowLabel = (text, isBlamed) => html("span", { class: isBlamed ? "label blamed" : "label", title: text }, text);
const shownOf = (shown, all, what) => (shown < all ? ` It shows ${shown} of ${all} ${what}.` : "");

/** Shades each worker's iterations by its work in them. The cells that a finding names are outlined. */
function heatMap(loop, workers, finding) {
  const isBlamed = row => workers[loop.workers[row]].blamed;
  const rows = someRows([...loop.workers.keys()], isBlamed);
  // The scale leaves out the first iteration, which is often start-up, and for a steady delay the stalls too.
  const values = rows.flatMap(row => loop.work[row].slice(loop.columns.length > 1 ? 1 : 0)).sort((a, b) => a - b);
  const most = Math.max(1, values[Math.floor((values.length - 1) * (finding?.kind === "late_rank" ? 0.97 : 1))]);
  const span = column => [loop.columns[column], (loop.columns[column + 1] ?? Infinity) - 1];
  const isNamed = (row, column) =>
    (finding?.worker_indexes.length === 0 || finding?.worker_indexes.includes(loop.workers[row])) &&
    finding.iterations?.some(number => number >= span(column)[0] && number <= span(column)[1]);
  const line = row => {
    const worker = workers[loop.workers[row]];
    const cells = loop.work[row].map((ns, column) => html("i", {
      class: isNamed(row, column) ? "named" : "",
      style: `--heat: ${Math.min(100, Math.round((100 * ns) / most))}%`,
      title: `${placed(worker)}, iteration ${loop.columns[column]}: ${formats.ns(ns)}`,
    }));
    return [rowLabel(placed(worker), isBlamed(row)), html("div", { class: "cells" }, ...cells)];
  };
  const every = Math.ceil(loop.columns.length / 10);
  const ticks = loop.columns.map((number, column) => html("span", {}, column % every === 0 ? String(number) : ""));
  const caption = `Work in each iteration, without waiting. The full shade is ${formats.ns(most)}.`;
  return html("figure", { class: "heat" }, html("figcaption", { class: "faint" }, caption + shownOf(rows.length, loop.workers.length, "workers")),
    html("div", { class: "lines" }, ...rows.flatMap(line), rowLabel("iteration"), html("div", { class: "ticks" }, ...ticks)));
}

/** Draws a bar of `parts` for each row. A row has a `label`, a `total`, and may be `blamed`. */
function stackedBars(allRows, parts, what) {
  const rows = someRows(allRows, row => row.blamed);
  const longest = Math.max(1, ...rows.map(row => row.total));
  const used = parts.filter(part => rows.some(row => part.value(row) > 0));
  const piece = (row, part) =>
    html("i", { class: part.class, style: `width: ${(100 * part.value(row)) / longest}%`, title: `${part.title}: ${formats.ns(part.value(row))}` });
  const line = row => [rowLabel(row.label, row.blamed), html("div", { class: "stack" }, ...used.map(part => piece(row, part)))];
  const legend = used.map(part => html("span", { class: "legend" }, html("i", { class: part.class }), part.title));
  const scale = html("span", { class: "faint" }, `The full width is ${formats.ns(longest)}.${shownOf(rows.length, allRows.length, what)}`);
  return html("figure", { class: "stacks" }, html("figcaption", {}, ...legend, scale), html("div", { class: "lines" }, ...rows.flatMap(line)));
}

function gpuBars(gpus, workers) {
  const rows = gpus.map(gpu => {
    const worker = workers[gpu.worker_index];
    return { ...gpu, label: `${worker.name}, GPU ${gpu.device}`, total: gpu.span_ns, blamed: worker.blamed };
  });
  return stackedBars(rows, [
    { title: "compute", class: "compute", value: gpu => gpu.compute_ns - gpu.overlap_ns },
    { title: "compute and NCCL", class: "overlap", value: gpu => gpu.overlap_ns },
    { title: "NCCL alone", class: "waiting", value: gpu => gpu.nccl_ns - gpu.overlap_ns },
    { title: "copies", class: "copy", value: gpu => gpu.copy_ns },
    { title: "idle for a copy", class: "for-copy", value: gpu => gpu.idle_for_copy_ns },
    { title: "idle for MPI", class: "for-mpi", value: gpu => gpu.idle_for_mpi_ns },
    { title: "idle for the host", class: "for-host", value: gpu => gpu.idle_for_host_ns },
    { title: "idle in the queue", class: "in-queue", value: gpu => gpu.idle_in_queue_ns },
  ], "GPUs");
}

function workerBars(workers) {
  return stackedBars(workers.map(worker => ({ ...worker, label: placed(worker), total: worker.span })), [
    { title: "work", class: "compute", value: worker => worker.work ?? 0 },
    { title: "waiting", class: "waiting", value: worker => worker.wait ?? 0 },
    { title: "work or waiting", class: "for-host", value: worker => (worker.work === null ? worker.span : 0) },
  ], "workers");
}
