// Building blocks. Users' text only ever enters the page as text nodes.

const FLEET = JSON.parse(document.getElementById("fleet-data").textContent);
const $ = (id) => document.getElementById(id);

// What the catalogue's formulas call.
const nullif = (value, unwanted) => (value === unwanted ? NaN : value);
const sqrt = Math.sqrt;

const defined = (value) => value !== null && value !== undefined && !Number.isNaN(value);
const count = (value) => value.toLocaleString("en-US", { maximumFractionDigits: 2 });
const percent = (value) => (defined(value) ? `${(100 * value).toFixed(1)}%` : "–");
const signed = (value) => `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(3)}`;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const groupName = ([slice, value]) => (slice === "all" ? "All rows" : `${slice} = ${value ?? "(null)"}`);

function el(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (defined(value)) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter(defined));
  return node;
}

const link = (text, onclick) => el("button", { type: "button", class: "link", onclick }, text);

function figure(value, reason, low, high) {
  if (!defined(value)) return [el("small", { class: "reason" }, reason ?? "undefined")];
  return [value.toFixed(3), defined(low) ? el("small", {}, `${low.toFixed(3)}–${high.toFixed(3)}`) : null];
}

const figureOf = (row, name) => figure(row[name], row.note, row[`${name}_low`], row[`${name}_high`]);

function options(select, labels, chosen, values = labels.map((_, place) => place)) {
  select.replaceChildren(...labels.map((label, place) => el("option", { value: values[place] }, label)));
  select.value = chosen;
}

// Columns of equal length, as one object for each row. With a `key`, only the rows where it is `wanted`.
function records(columns, key, wanted) {
  const names = Object.keys(columns), found = [];
  columns[key ?? names[0]].forEach((value, place) => {
    if (!key || value === wanted) found.push(Object.fromEntries(names.map((name) => [name, columns[name][place]])));
  });
  return found;
}

// A column is {title, cell, key, text}. With a `key` it sorts, and the table remembers how.
function table(node, columns, rows, { current = () => false, limit = Infinity } = {}) {
  const sorting = columns.find((column) => column.key && column.title === node.dataset.sortedBy);
  const direction = node.dataset.descending ? -1 : 1;
  const sorted = !sorting ? rows : [...rows].sort((left, right) => {
    const [a, b] = [sorting.key(left), sorting.key(right)];
    if (!defined(a) || !defined(b)) return defined(b) - defined(a);
    return direction * (a < b ? -1 : a > b ? 1 : 0);
  });
  const heads = columns.map((column, place) => {
    const onclick = () => {
      node.dataset.descending = column === sorting && direction > 0 ? "yes" : "";
      node.dataset.sortedBy = column.title;
      table(node, columns, rows, { current, limit });
      node.querySelectorAll("th")[place].firstChild.focus();
    };
    const order = column === sorting ? (direction > 0 ? "ascending" : "descending") : null;
    const title = column.key ? el("button", { type: "button", onclick }, column.title) : column.title;
    return el("th", { scope: "col", class: column.text ? "text" : null, "aria-sort": order }, title);
  });
  const line = (row) => el("tr", { "aria-current": current(row) },
    columns.map((column) => el("td", { class: column.text ? "text" : null }, column.cell(row))));
  node.replaceChildren(el("thead", {}, el("tr", {}, heads)), el("tbody", {}, sorted.slice(0, limit).map(line)));
}

const metricColumn = (name, of = (row) => row) =>
  ({ title: FLEET.titles[name], key: (row) => of(row)[name], cell: (row) => figureOf(of(row), name) });

// `cells[actual][predicted]`, each shaded by its share of its row.
function matrix(node, names, cells) {
  const line = (row, actual) => el("tr", {}, el("th", { scope: "row" }, `Actual ${names[actual]}`), row.map((value, predicted) => {
    const share = value / sum(row);
    const colour = actual === predicted ? "0, 114, 178" : "230, 159, 0";
    const style = `background: rgba(${colour}, ${(0.06 + 0.4 * (share || 0)).toFixed(2)})`;
    return el("td", { style, "data-value": value }, count(value), el("small", {}, percent(share)));
  }));
  node.className = "matrix";
  node.replaceChildren(
    el("tr", {}, el("th"), names.map((name) => el("th", { scope: "col" }, `Predicted ${name}`))), ...cells.map(line));
}

// Add up packed counts for one group over a range of spans: one array of `size` cells for each name.
function pool(packed, names, size, group, [first, last]) {
  const totals = Object.fromEntries(names.map((name) => [name, new Float64Array(size)]));
  packed.end.forEach((end, run) => {
    if (packed.group[run] !== group || packed.span[run] < first || packed.span[run] > last) return;
    for (let place = packed.end[run - 1] ?? 0, cell = 0; place < end; place++) {
      cell += packed.step[place];
      for (const name of names) totals[name][cell] += packed[name][place] ?? NaN;
    }
  });
  return totals;
}

// The spans that cover the chosen dates, and the dates that those spans cover.
function extent(counts, model, view) {
  const spans = [view.from, view.to].map((day) => counts.span_of_day[day]);
  const days = [counts.span_of_day.indexOf(spans[0]), counts.span_of_day.lastIndexOf(spans[1])];
  const [first, last] = days.map((day) => model.dates[day]);
  return { spans, days, text: `${groupName(model.groups[view.group])}, ${first === last ? first : `${first} to ${last}`}` };
}

const TOO_SMALL = "This slice's counts were left out to keep the report small. Narrow it with --model, --from and --to.";
