// Builds the page from its data: the findings with their pictures, the notices, and the tables.

const charts = [];

const capital = text => text[0].toUpperCase() + text.slice(1);
const workerColumn = (title, index) => ({ title, value: index, format: at => data.workers[at].name, isText: true });

function pictureOf(finding) {
  const isOwn = loop => finding.worker_indexes.every(index => loop.workers.includes(index));
  const loop = data.loops.find(isOwn);
  const workers = data.workers.map((worker, index) => ({ ...worker, blamed: worker.blamed && finding.worker_indexes.includes(index) }));
  if (["failed_program", "missing_data"].includes(finding.kind)) return "";
  if (loop && ["late_rank", "slow_iteration", "stuck"].includes(finding.kind)) return heatMap(loop, workers, finding);
  return data.gpus.length > 0 ? gpuBars(data.gpus, workers) : workerBars(workers);
}

function findingsSection() {
  const item = finding => html("li", { "data-kind": finding.kind }, html("p", {}, ...marked(finding.text)), pictureOf(finding));
  return section("findings", "Findings", html("ol", {}, ...data.findings.map(item)), ...data.notes.map(note => html("p", {}, note)));
}

function noticeList() {
  const item = ({ kind, who, text }) =>
    html("li", { class: ["Warning", "Not profiled"].includes(kind) ? "mild" : "" }, html("b", {}, `${kind}, ${who}: `), text);
  return html("ul", { class: "notices" }, ...data.notices.map(item));
}

function iterationsSection() {
  const loop = own => [html("p", {}, ...marked(own.text)), heatMap(own, data.workers)];
  return section("iterations", "Iterations", ...data.loops.slice(0, 8).flatMap(loop));
}

function workersSection() {
  const of = key => index => data.workers[index][key];
  const columns = [
    workerColumn("Worker", index => index),
    textColumn("Node", of("node")),
    { title: "Pid", value: of("pid"), format: String },
    ...["span", "work", "wait"].map(key => timeColumn(capital(key), of(key))),
  ];
  const isDrawn = data.workers.length > 1 && data.workers.some(worker => worker.span > 0);
  return section("workers", "Workers", isDrawn ? workerBars(data.workers) : "", ...tableOf([...data.workers.keys()], columns));
}

function gpusSection() {
  const parts = { Span: "span_ns", Compute: "compute_ns", NCCL: "nccl_ns", Overlap: "overlap_ns", Copies: "copy_ns", Idle: "idle_ns" };
  const columns = [
    workerColumn("Worker", gpu => gpu.worker_index),
    { title: "GPU", value: gpu => gpu.device, format: String },
    textColumn("Model", gpu => gpu.model),
    ...Object.entries(parts).map(([title, key]) => timeColumn(title, gpu => gpu[key])),
  ];
  return section("gpus", "GPUs", gpuBars(data.gpus, data.workers), ...tableOf(data.gpus, columns));
}

function metricsSection() {
  const columns = [
    textColumn("Metric", row => row.name),
    { title: "Rank", value: row => row.rank, format: index => data.ranks[index].label },
    { title: "GPU", hint: "The number that nsys has for it", value: row => row.gpu, format: String },
    ...["mean", "max"].map(key => ({ title: capital(key), value: row => row[key][0], format: (_, row) => row[key][1] })),
  ];
  return section("metrics", "GPU metrics", ...tableOf(data.metrics, columns));
}

function tableSection(table) {
  const [format, isTimed, isMany] = [formats[table.unit], table.unit === "ns", data.workers.length > 1];
  const ofWorkers = "Of the workers' totals; a worker without this name counts as 0";
  const columns = [
    { ...textColumn("Name", row => row.name), full: row => row.full },
    { title: "Share", value: row => (table.weight > 0 ? row.weight / table.weight : null), format: formats.share },
    { title: isTimed ? "Total" : "Samples", value: row => row.all.total, format },
    timeColumn("Own", row => row.own, "Without the ranges inside it"),
    timeColumn("On GPU", row => row.gpu || null, "The kernels and copies that were launched inside it"),
    { title: "Count", value: row => (isTimed ? row.all.count : null), format: formats.samples },
    timeColumn("Each", row => (isTimed ? row.all.total / row.all.count : null), "The mean length of one"),
    { title: "Bytes", value: row => row.all.bytes || null, format: formats.bytes },
    { title: "GB/s", value: row => (table.id === "cuda_memory" && row.all.total > 0 ? row.all.bytes / row.all.total : null), format: formats.rate },
    ...["min", "mean", "max"].map(key => ({ title: capital(key), hint: ofWorkers, value: row => (isMany ? row[key] : null), format })),
    { ...workerColumn("At", row => (isMany ? row.at : null)), hint: "The worker with the maximum", isText: false },
  ];
  const chart = isMany && barChart(data.workers, table.rows[0].name, table.rows[0].values, format);
  if (chart) charts.push(chart);
  const notes = [
    chart ? "Min, mean and max are over workers. Pick a row to chart it." : "",
    table.names > table.rows.length ? `These are the top ${table.rows.length} of ${table.names}; --csv has all.` : "",
  ];
  const ncu = table.id === "cuda_kernels" && data.ncu ? [html("p", {}, `${data.ncu[0]} `, html("code", {}, data.ncu[1]))] : [];
  return section(table.id, table.title, html("div", { class: "faint" }, notes.join(" ")), chart ? chart.figure : "",
    ...tableOf(table.rows, columns, chart && (row => chart.show(row.name, row.values))), ...ncu);
}

function ranksSection() {
  const of = key => index => data.ranks[index][key];
  return section("ranks", "Ranks", ...tableOf([...data.ranks.keys()], [
    { title: "Rank", value: index => index, format: of("label"), isText: true },
    textColumn("Node", of("node")),
    textColumn("State", of("state")),
    timeColumn("Captured", of("elapsed")),
  ]));
}

document.title = `${data.title}: slurm-nsys summary`;
const sections = [
  data.loops.length > 0 && iterationsSection(),
  data.workers.length > 0 && workersSection(),
  data.gpus.length > 0 && gpusSection(),
  data.metrics.length > 0 && metricsSection(),
  ...data.tables.map(tableSection),
  ranksSection(),
].filter(Boolean);
const links = sections.map(own => html("a", { href: `#${own.id}` }, own.firstChild.textContent));
const hasVerdict = data.findings.length + data.notes.length > 0;
document.body.append(html("main", {},
  html("h1", {}, data.headline), ...data.runs.map(run => html("p", { class: "faint run" }, run)),
  html("nav", {}, ...links), hasVerdict ? findingsSection() : "", noticeList(), ...sections));
for (const chart of charts) chart.draw();
