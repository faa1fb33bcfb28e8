// Every slice on one date, since intervals are exact only for a date.

const SLICES_SHOWN = 100;

function showSlices(model, view) {
  const day = model.mature.lastIndexOf(true, view.to) >= view.from ? model.mature.lastIndexOf(true, view.to) : view.to;
  const wanted = $("search").value.toLowerCase();
  const rows = records(model.rows, "day", day).map((row) => ({ ...row, name: groupName(model.groups[row.group]) }))
    .filter((row) => row.name.toLowerCase().includes(wanted));
  const open = (row) => () => choose({ slice: model.groups[row.group][0], value: model.groups[row.group][1] }, "selection");
  $("slices-title").textContent = `Slices on ${model.dates[day]}`;
  table($("slice-table"), [
    { title: "Slice", text: true, key: (row) => row.name, cell: (row) => link(row.name, open(row)) },
    { title: "Rows", key: (row) => row.n, cell: (row) => count(row.n) },
    ...[...(model.scored ? ["roc_auc"] : []), "precision", "recall", "accuracy", "f1", ...(model.scored && !model.raw ? ["log_loss"] : [])].map((name) => metricColumn(name)),
  ], rows, { current: (row) => row.group === view.group, limit: SLICES_SHOWN });
  $("slices-more").textContent = rows.length > SLICES_SHOWN ? `The first ${SLICES_SHOWN} of ${count(rows.length)}. Sort or search to see others.`
    : rows.length ? "" : "No slice matches.";
}
