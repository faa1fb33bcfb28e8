// Two classes: the slider, and all that moves with it. Every stop is an edge of the stored counts, so it is exact.

const WHY_UNDEFINED = { precision: "nothing is predicted positive", recall: "no positives", f1: "no positives", fpr: "no negatives" };

function stopsOf(scores, totals, view, spans) {
  const { score_low: lows, score_high: highs } = scores.edges;
  const filled = highs.map((_, cell) => cell).filter((cell) => totals.positives[cell] + totals.negatives[cell] > 0);
  if (!filled.length) return [];
  // JSON has no infinity, so the open ends of the outermost bins arrive as null.
  const stops = [lows[filled[0]] ?? -Infinity, ...filled.map((cell) => highs[cell] ?? Infinity)].map((threshold) => ({ threshold, tp: 0, fp: 0, fn: 0, tn: 0 }));
  filled.forEach((cell, place) => Object.assign(stops[place + 1],
    { fn: stops[place].fn + totals.positives[cell], tn: stops[place].tn + totals.negatives[cell] }));
  for (let place = filled.length - 1; place >= 0; place--) {
    const [cell, higher] = [filled[place], stops[place + 1]];
    Object.assign(stops[place], { tp: higher.tp + totals.positives[cell], fp: higher.fp + totals.negatives[cell] });
  }
  const own = records(scores.configured, "group", view.group).filter((row) => row.span >= spans[0] && row.span <= spans[1]);
  if (!own.every((row) => defined(row.threshold) && row.threshold === own[0].threshold)) return stops;
  const configured = { threshold: own[0].threshold, configured: true };
  for (const name of ["tp", "fp", "fn", "tn"]) configured[name] = sum(own.map((row) => row[name]));
  return [...stops.filter((stop) => stop.threshold !== configured.threshold), configured].sort((a, b) => a.threshold - b.threshold);
}

// One date's AUC is stored, and exact. No table can hold every range's, so that is the area under the curve drawn.
function aucOf(model, view, days, stops, totals) {
  if (days[0] === days[1]) return figureOf(records(model.rows, "group", view.group).find((row) => row.day === days[0]), "roc_auc");
  const area = sum(stops.slice(1).map((stop, place) => ((stops[place].fpr - stop.fpr) * (stops[place].recall + stop.recall)) / 2));
  const unordered = sum(model.scores.edges.tied.map((tied, cell) => (tied ? 0 : totals.positives[cell] * totals.negatives[cell])));
  const bound = unordered / 2 / (stops[0].tp + stops[0].fn) / (stops[0].fp + stops[0].tn);
  if (!defined(area)) return figure(area, "only one class");
  return [area.toFixed(3), el("small", {}, bound ? `within ${(Math.ceil(bound * 1e4) / 1e4).toFixed(4)}` : "exact")];
}

function showThreshold(model, view) {
  const scores = model.scores, { spans, days, text } = extent(scores, model, view);
  const totals = pool(scores.cells, ["positives", "negatives", "unlabelled"], scores.edges.tied.length, view.group, spans);
  const stops = stopsOf(scores, totals, view, spans), prices = model.cost ?? { fp: 1, fn: 1 };
  const unlabelled = sum(totals.unlabelled);
  $("operating-title").textContent = model.logged ? "What a threshold on the score would have given" : "At a threshold";
  $("operating-body").hidden = !stops.length;
  $("pooled").textContent = view.group >= scores.groups ? TOO_SMALL : !stops.length ? `${text}: no labelled rows${model.logged ? " with a score" : ""}.`
    : `${text}. The positive class is “${scores.names[1]}”.${unlabelled ? ` ${count(unlabelled)} unlabelled rows are left out.` : ""}`;
  if (!stops.length) return;
  for (const stop of stops) {
    for (const name of ["precision", "recall", "accuracy", "f1", "fpr"]) stop[name] = FORMULAS[name](stop);
    stop.cost = stop.fp * prices.fp + stop.fn * prices.fn;
  }
  const column = (name) => stops.map((stop) => stop[name]);
  const best = (merit) => stops.reduce((chosen, stop, place) => (merit(stop) >= merit(stops[chosen]) ? place : chosen), 0);
  const [configured, auc] = [stops.findIndex((stop) => stop.configured), aucOf(model, view, days, stops, totals)];
  const baseRate = FORMULAS.positive_rate(stops[0]), bars = histogram(model, totals);

  function draw(stop) {
    const upright = Number.isFinite(stop.threshold) ? uprightAt(stop.threshold) : {};
    return Promise.all([
      chart("roc", [lineOf("Model", column("fpr"), column("recall"), BLUE), lineOf("Chance", [0, 1], [0, 1], GREY, "dot"), markerAt(stop.fpr, stop.recall)],
        axis("False positive rate", SHARE), axis("Recall", SHARE)),
      chart("pr", [lineOf("Model", column("recall"), column("precision"), BLUE), lineOf("Base rate", [0, 1], [baseRate, baseRate], GREY, "dot"), markerAt(stop.recall, stop.precision)],
        axis("Recall", SHARE), axis("Precision", SHARE)),
      chart("by-threshold", [lineOf("Precision", column("threshold"), column("precision"), BLUE), lineOf("Recall", column("threshold"), column("recall"), ORANGE, "dash")],
        axis("Threshold"), axis("", SHARE), upright),
      chart("histogram", bars, axis("Score"), axis("Share of the class", { tickformat: ".0%" }), upright),
    ]);
  }

  let frame = 0;
  function move(place, byHand = true) {
    const stop = stops[place];
    $("threshold").value = place;
    $("threshold").setAttribute("aria-valuetext", stop.threshold);
    $("threshold-value").textContent = stop.threshold;
    matrix($("matrix"), [...scores.names].reverse(), [[stop.tp, stop.fn], [stop.fp, stop.tn]]);
    const entry = (name, title, shown) => el("div", {}, el("dt", {}, title), el("dd", { id: `figure-${name}`, "data-value": stop[name] }, shown));
    $("figures").replaceChildren(
      ...["precision", "recall", "f1", "accuracy"].map((name) => entry(name, FLEET.titles[name], figure(stop[name], WHY_UNDEFINED[name]))),
      entry("cost", "Cost", [count(stop.cost), el("small", {}, `${prices.fp} a false alarm, ${prices.fn} a miss`)]),
      entry("roc_auc", "ROC AUC", auc));
    if (!byHand) return draw(stop);
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(() => draw(stop));
    remember({ threshold: stop.configured ? null : stop.threshold });
  }

  $("threshold").max = stops.length - 1;
  $("threshold").oninput = (event) => move(Number(event.target.value));
  $("configured").disabled = configured < 0;
  $("configured").onclick = () => move(configured);
  $("best-f1").onclick = () => move(best((stop) => stop.f1 || 0));
  $("lowest-cost").onclick = () => move(best((stop) => -stop.cost));
  const nearest = (threshold) => best((stop) => -Math.abs(stop.threshold - threshold) || 0);
  const asked = defined(view.threshold) ? nearest(view.threshold) : configured;
  return Promise.all([move(asked < 0 ? nearest(scores.configured.threshold.findLast(defined) ?? (model.raw ? 0 : 0.5)) : asked, false), showCalibration(model, totals, view, spans)]);
}

function histogram(model, totals) {
  const BARS = 50;
  const at = model.scores.edges.score_high.map((high, cell) => high ?? model.scores.edges.score_low[cell]);
  const filled = at.filter((_, cell) => totals.positives[cell] + totals.negatives[cell] > 0);
  const [low, high] = model.raw ? [Math.min(...filled), Math.max(...filled)] : [0, 1];
  const width = (high - low) / BARS || 1;
  return [["negatives", BLUE, "solid"], ["positives", ORANGE, "dash"]].map(([name, color, dash], place) => {
    const y = new Array(BARS).fill(0), total = sum(totals[name]);
    at.forEach((score, cell) => (y[Math.min(Math.max(Math.ceil((score - low) / width - 1e-9) - 1, 0), BARS - 1)] += totals[name][cell] / total));
    const x = [...y, 0].map((_, bar) => low + bar * width);
    const steps = { fill: "tozeroy", fillcolor: `${color}40`, line: { color, dash, shape: "hv", width: 1.5 } };
    return { name: `Actual ${plain(model.scores.names[place])}`, x, y: [...y, y.at(-1)], mode: "lines", ...steps };
  });
}

function showCalibration(model, totals, view, spans) {
  const sums = pool(model.scores.deciles, ["score_sum"], 10, view.group, spans).score_sum;
  const points = [...sums].map((scores, decile) => {
    const within = (name) => sum(totals[name].filter((_, cell) => model.scores.edges.decile[cell] === decile));
    const rows = within("positives") + within("negatives");
    return { rows, x: scores / rows, y: within("positives") / rows };
  }).filter((point) => point.rows && !model.raw);
  const observed = { ...lineOf("Model", points.map((p) => p.x), points.map((p) => p.y), BLUE), mode: "lines+markers", text: points.map((p) => `${count(p.rows)} rows`) };
  return chart("calibration", model.raw ? [] : [observed, lineOf("Perfect", [0, 1], [0, 1], GREY, "dot")],
    axis("Mean score", SHARE), axis("Positive rate", SHARE), model.raw ? saying("Raw scores are not probabilities.") : {});
}
