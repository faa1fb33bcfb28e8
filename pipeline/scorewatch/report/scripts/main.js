// The selection lives in the address, so a link to the page keeps it.

const CHARTED = ["roc_auc", "precision", "recall", "f1", "accuracy", "average_precision", "log_loss", "brier", "ece", "positive_rate"];
const LISTED_GROUPS = 300; // the largest; the slices table finds the rest
const PACKED = JSON.parse($("model-data").textContent), unpacked = new Map();
let asked = {}, turn = 0;

async function unpack(place) {
  const text = atob(PACKED[place]), bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function remember(changes) {
  asked = Object.fromEntries(Object.entries({ ...asked, ...changes }).filter(([, value]) => defined(value)));
  history.replaceState(null, "", `#${new URLSearchParams(asked)}`);
}

async function choose(changes, scrollTo) {
  if ("model" in changes) asked = { from: asked.from, to: asked.to, metric: asked.metric };
  remember(changes);
  await show();
  if (scrollTo) $(scrollTo).scrollIntoView({ block: "nearest" });
}

async function show() {
  const mine = ++turn, names = FLEET.models.map((model) => model.name);
  const name = names.includes(asked.model) ? asked.model : worstFirst[0].name, place = names.indexOf(name);
  if (!unpacked.has(place)) unpacked.set(place, unpack(place));
  const model = await unpacked.get(place);
  if (mine !== turn) return;
  const from = Math.max(model.dates.findIndex((date) => date >= (asked.from ?? "")), 0);
  const view = {
    model: name, from,
    to: Math.max(model.dates.findLastIndex((date) => date <= (asked.to ?? "9")), from),
    group: Math.max(model.groups.findIndex(([slice, value]) => slice === asked.slice && value === (asked.value ?? null)), 0),
    metric: CHARTED.includes(asked.metric) ? asked.metric : FLEET.models[place].headline,
    threshold: defined(asked.threshold) ? Number(asked.threshold) : null,
    alert: asked.alert,
  };
  showFleet(view);
  showControls(model, view, names);
  showIncidents(model, view);
  const shown = { operating: model.scores, classes: model.classes, timeline: model.dates.length, slices: model.groups.length > 1 };
  for (const [id, wanted] of Object.entries(shown)) $(id).hidden = !wanted;
  if (shown.classes) showClasses(model, view);
  if (shown.slices) showSlices(model, view);
  await Promise.all([shown.operating && showThreshold(model, view), shown.timeline && showTimeline(model, view), showModels(view)]);
  document.body.dataset.shown = turn;
}

function showControls(model, view, names) {
  const labels = model.groups.map(groupName), { compare } = new Intl.Collator("en", { numeric: true });
  const groups = labels.map((_, place) => place).filter((place) => place < LISTED_GROUPS || place === view.group)
    .sort((a, b) => (a && b ? compare(labels[a], labels[b]) : a - b));
  options($("model"), names, names.indexOf(view.model));
  options($("group"), groups.map((place) => labels[place]), view.group, groups);
  options($("metric"), CHARTED.map((name) => FLEET.titles[name]), view.metric, CHARTED);
  for (const end of ["from", "to"]) options($(end), model.dates, view[end]);
  $("model").onchange = () => choose({ model: names[$("model").value] });
  $("group").onchange = () => choose({ slice: model.groups[$("group").value][0], value: model.groups[$("group").value][1] });
  $("metric").onchange = () => choose({ metric: $("metric").value });
  $("from").onchange = () => choose({ from: model.dates[$("from").value] });
  $("to").onchange = () => choose({ to: model.dates[$("to").value], from: model.dates[Math.min(view.from, $("to").value)] });
  $("search").oninput = () => showSlices(model, view);
  $("left-out").hidden = !model.left_out.length;
  $("left-out").textContent = `To stay small, this report leaves out ${model.left_out.join("; ")}. For more, narrow it: scorewatch report --model NAME --from DATE --to DATE.`;
}

function follow() {
  asked = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  show();
}

addEventListener("hashchange", follow);
showFleet({});
follow();
