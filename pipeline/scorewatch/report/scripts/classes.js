// Several classes, or logged decisions: the matrix, and each class against the rest.

const LARGEST_MATRIX = 15;

function showClasses(model, view) {
  const { names, cells, latest, groups } = model.classes, size = names.length;
  const { spans, text } = extent(model.classes, model, view);
  const weights = pool(cells, ["weight"], size * size, view.group, spans).weight, total = sum(weights);
  $("classes-title").textContent = model.logged ? "Logged decisions" : "Classes";
  $("classes-body").hidden = !total;
  $("classes-pooled").textContent = view.group >= groups ? TOO_SMALL : total ? `${text}.` : `${text}: no labelled rows.`;
  const rows = names.map((_, actual) => [...weights.subarray(actual * size, (actual + 1) * size)]);
  if (size <= LARGEST_MATRIX) matrix($("class-matrix"), names, rows);
  else commonestMistakes(names, rows);
  const classes = names.map((name, place) => {
    const tp = rows[place][place], support = sum(rows[place]), fp = sum(rows.map((row) => row[place])) - tp;
    const counts = { tp, fp, fn: support - tp, tn: total - support - fp };
    const figures = ["precision", "recall", "f1"].map((metric) => [metric, FORMULAS[metric](counts)]);
    return { name, place, support, note: support ? "never predicted" : "absent", ...Object.fromEntries(figures) };
  });
  const auc = { title: `AUC on ${latest.date}`, key: (row) => latest.roc_auc[row.place], cell: (row) => figure(latest.roc_auc[row.place], latest.note[row.place]) };
  table($("class-table"), [
    { title: "Class", text: true, key: (row) => row.name, cell: (row) => row.name },
    { title: "Support", key: (row) => row.support, cell: (row) => count(row.support) },
    ...["precision", "recall", "f1"].map((name) => metricColumn(name)),
    ...(view.group || !model.scored ? [] : [auc]),
  ], classes);
}

function commonestMistakes(names, rows) {
  const mistakes = rows.flatMap((row, actual) => {
    const support = sum(row);
    return row.map((weight, predicted) => ({ actual, predicted, weight, share: weight / support }));
  }).filter((cell) => cell.weight && cell.actual !== cell.predicted).sort((a, b) => b.weight - a.weight);
  $("class-matrix").className = "";
  table($("class-matrix"), [
    { title: "Actual", text: true, cell: (cell) => names[cell.actual] },
    { title: "Mistaken for", text: true, cell: (cell) => names[cell.predicted] },
    { title: "Rows", cell: (cell) => count(cell.weight) },
    { title: "Of the class", cell: (cell) => percent(cell.share) },
  ], mistakes, { limit: 100 });
}
