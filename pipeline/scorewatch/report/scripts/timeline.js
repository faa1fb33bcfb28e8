// What happened when: the lines, and the alerts on them.

const LONG_GAP_DAYS = 45;

async function showTimeline(model, view) {
  const inRange = (row) => row.day >= view.from && row.day <= view.to;
  const inView = (columns) => records(columns, "group", view.group).filter(inRange);
  const [rows, metric] = [inView(model.rows), view.metric];
  // The lines of the whole model carry its slices' alerts too.
  const alerts = view.group ? inView(model.alerts) : records(model.alerts).filter(inRange);
  const dates = (some) => some.map((row) => model.dates[row.day]), values = (some, name) => some.map((row) => row[name]);
  const line = (title, some, name, color, dash) =>
    ({ ...lineOf(title, dates(some), values(some, name), color, dash), mode: some.length > 90 ? "lines" : "lines+markers", marker: { size: 4 } });
  const band = (some, fillcolor) => {
    const known = some.filter((row) => defined(row[`${metric}_low`]));
    const edge = (end) => ({ x: dates(known), y: values(known, `${metric}_${end}`), mode: "lines", line: { width: 0 }, showlegend: false, hoverinfo: "skip" });
    return [edge("low"), { ...edge("high"), fill: "tonexty", fillcolor }];
  };
  const marks = (kind, heightOf) => {
    const own = alerts.filter((alert) => alert.kind === kind);
    const marker = { color: VERMILION, symbol: "triangle-up", size: 11 };
    const text = own.map((alert) => alert.message.match(/.{1,60}(\s|$)|.{60}/g).map(plain).join("<br>"));
    return { name: "Alert", x: dates(own), y: own.map(heightOf), text, customdata: own, hoverinfo: "text", mode: "markers", marker };
  };
  const on = (some, day) => some.find((row) => row.day === day) ?? {};
  // Years of silence would squeeze the dates into two stripes.
  const gaps = model.dates.slice(view.from, view.to).some((date, place) => Date.parse(model.dates[view.from + place + 1]) - Date.parse(date) > LONG_GAP_DAYS * 864e5);
  const time = () => axis("", gaps || rows.length < 8 ? { type: "category", categoryorder: "category ascending", nticks: Math.floor(innerWidth / 280) + 1, tickangle: 0 } : { type: "date" });

  const [mature, early] = [true, false].map((wanted) => rows.filter((row) => model.mature[row.day] === wanted && defined(row[metric])));
  const estimates = inView(model.estimates).filter((row) => defined(row[metric]));
  const partial = { ...line("Labels incomplete", early, metric, BLUE), mode: "markers", marker: { symbol: "circle-open", size: 7, color: BLUE } };
  const drifts = Object.entries(model.drift).map(([feature, columns]) => [feature, inView(columns)]);
  $("metric-meaning").textContent = `${FLEET.titles[metric]}. ${FLEET.meanings[metric]}${`${metric}_low` in model.rows ? " Bands are 95%." : ""}`;
  await Promise.all([
    chart("over-time", [
      ...band(mature, "rgba(0, 114, 178, 0.15)"), ...band(estimates, "rgba(230, 159, 0, 0.2)"),
      line("Measured", mature, metric, BLUE), partial, line("Estimated from scores", estimates, metric, ORANGE, "dash"),
      marks("performance", (alert) => on(rows, alert.day)[metric]),
    ], time(), axis(FLEET.titles[metric], { autorangeoptions: { clipmin: 0, clipmax: ["log_loss", "brier"].includes(metric) ? undefined : 1.01 } }), { height: 300, ...(mature.length + early.length + estimates.length ? {} : saying(rows.at(-1)?.note ?? "No rows.")) }),
    chart("drift", [
      ...drifts.map(([feature, some], place) => line(plain(feature), some, "psi", PALETTE[place % PALETTE.length], DASHES[place % DASHES.length])),
      marks("drift", (alert) => on(Object.fromEntries(drifts)[alert.metric] ?? [], alert.day).psi),
    ], time(), axis("PSI", { rangemode: "tozero", autorangeoptions: { include: [0.1] } }), drifts.some(([, some]) => some.length) ? {} : saying("No earlier date to compare with.")),
    chart("volume", [line("All", rows, "n_rows", GREY, "dash"), line("Labelled", rows, "n", BLUE), marks("data", (alert) => on(rows, alert.day).n_rows ?? 0)],
      time(), axis("Rows", { rangemode: "tozero" })),
  ]);
  for (const id of ["over-time", "drift", "volume"]) {
    $(id).removeAllListeners("plotly_click");
    $(id).on("plotly_click", ({ points: [{ customdata: alert }] }) => {
      const date = alert && model.dates[alert.day];
      const place = model.incidents.findIndex((incident) => alert && incident.metric === alert.metric && incident.since <= date && date <= incident.date);
      if (place >= 0) openIncident(model, place);
    });
  }
}

function openIncident(model, place) {
  const { slice, slice_value: value, metric } = model.incidents[place];
  choose({ slice, value, alert: place, ...(CHARTED.includes(metric) ? { metric } : {}) }, "alerts");
}

function standing({ open, ended, acknowledged, severity, kind }) {
  if (open) return `⚠ Open ${severity}, ${kind}`;
  if (ended) return severity === "notice" ? `Notice, ended ${ended}` : `Ended ${ended}`;
  return acknowledged ? "Acknowledged" : "Notice";
}

function showIncidents(model, view) {
  $("alerts").hidden = !model.incidents.length;
  $("incidents").replaceChildren(...model.incidents.map((incident, place) => el("li", {},
    el("span", { class: incident.open ? "tag alarm" : "tag" }, standing(incident)),
    link(incident.message, () => openIncident(model, place)))));
  const { parts, rest } = model.incidents[view.alert] ?? {};
  $("explanation").replaceChildren();
  if (!parts) return;
  const [{ date, metric, before, after, change }] = parts, node = el("table");
  const move = (from, to, show) => (defined(from) && defined(to) ? `${show(from)} → ${show(to)}` : "–");
  table(node, [
    { title: "Slice", text: true, cell: (part) => (part.slice ? groupName([part.slice, part.slice_value]) : "Everything else") },
    { title: "Cause", text: true, cell: (part) => ({ within: "Change within it", mix: "Its share of rows" })[part.part] },
    { title: "Contribution", cell: (part) => signed(part.contribution) },
    { title: FLEET.titles[metric], cell: (part) => move(part.value_before, part.value_after, (value) => value.toFixed(3)) },
    { title: "Share", cell: (part) => move(part.share_before, part.share_after, percent) },
  ], [...parts, { contribution: rest }]);
  const summary = `On ${date} the whole model's ${FLEET.titles[metric]} was ${after.toFixed(3)}, against ${before.toFixed(3)} on its baseline. Of that ${signed(change)}:`;
  $("explanation").append(el("p", {}, summary), node);
}
