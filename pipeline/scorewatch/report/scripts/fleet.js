// Every model at a glance, worst first.

const worstFirst = [...FLEET.models].sort((a, b) =>
  a.retired - b.retired || b.open.length - a.open.length || (a.latest[a.headline] ?? 0) - (b.latest[b.headline] ?? 0));

function sparkline(values) {
  const known = values.filter(defined);
  if (known.length < 2) return "–";
  // Never narrower than 0.1 of AUC, so that noise does not look like news.
  const middle = (Math.min(...known) + Math.max(...known)) / 2;
  const reach = Math.max(Math.max(...known) - middle, 0.05);
  const [svg, line] = ["svg", "polyline"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  line.setAttribute("points", known.map((value, place) => `${(110 * place) / (known.length - 1)},${13 - (12 * (value - middle)) / reach}`).join(" "));
  const attributes = { class: "spark", width: 110, height: 26, role: "img", "aria-label": `From ${known[0]} to ${known.at(-1)}` };
  for (const [name, value] of Object.entries(attributes)) svg.setAttribute(name, value);
  svg.append(line);
  return svg;
}

function showFleet(view) {
  const needy = worstFirst.filter((model) => model.open.length), total = worstFirst.length;
  const all = total === 1 ? worstFirst[0].name : `any of ${total} models`;
  const who = needy.length === 1 ? `${needy[0].name} needs` : `${needy.length} of ${total} models need`;
  $("verdict").textContent = needy.length ? `⚠ ${who} attention` : `✓ No open alerts for ${all}`;
  $("verdict").className = needy.length ? "alarm" : "";
  const alerts = ({ open, retired }) => !open.length ? (retired ? "Retired" : "None")
    : el("span", { class: "alarm" }, `⚠ ${open.length} open: ${[...new Set(open.map((alert) => alert.kind))].join(", ")}`);
  const latest = (model) => model.latest;
  table($("fleet"), [
    { title: "Model", text: true, key: (model) => model.name, cell: (model) => link(model.name, () => choose({ model: model.name }, "selection")) },
    { title: "Alerts", text: true, key: (model) => -model.open.length, cell: alerts },
    { title: "Figures of", cell: (model) => model.latest.date ?? "–" },
    { ...metricColumn("roc_auc", latest), cell: (model) => (model.headline === "roc_auc" ? figureOf(model.latest, "roc_auc") : figure(null, "no score")) },
    { title: "Trend", cell: (model) => [sparkline(model.trend), model.headline === "roc_auc" ? null : el("small", {}, FLEET.titles[model.headline])] },
    ...["precision", "recall"].map((name) => ({ ...metricColumn(name, latest), cell: (model) => figure(model.latest[name], model.latest.note) })),
    { title: "Latest date", key: (model) => model.last_date, cell: (model) => model.last_date ?? "–" },
    { title: "Labelled, last 28", key: (model) => model.coverage, cell: (model) => percent(model.coverage) },
  ], worstFirst, { current: (model) => model.name === view.model });
}

function showModels({ metric }) {
  const models = FLEET.models.filter((model) => defined(model.latest[metric])).sort((a, b) => a.latest[metric] - b.latest[metric]);
  const reach = (end) => models.map(({ latest }) => Math.abs((latest[`${metric}_${end}`] ?? latest[metric]) - latest[metric]));
  $("side-by-side").hidden = FLEET.models.length < 2;
  $("models-caption").textContent = `${FLEET.titles[metric]} on each model's latest date with mature labels`;
  return chart("models", [{
    x: models.map((model) => model.latest[metric]), y: models.map((model) => plain(model.name)), mode: "markers", name: "",
    marker: { color: BLUE, size: 9 }, error_x: { array: reach("high"), arrayminus: reach("low"), color: BLUE, width: 0 },
  }], axis(FLEET.titles[metric]), axis("", { type: "category", automargin: true }),
  { height: 90 + 26 * models.length, showlegend: false, margin: { r: 24, t: 20, b: 44 } });
}
