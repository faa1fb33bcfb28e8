// One look for every chart.

const BLUE = "#0072b2", ORANGE = "#e69f00", VERMILION = "#d55e00", GREY = "#7b8594", INK = "#1c2430";
const PALETTE = [BLUE, ORANGE, "#009e73", "#cc79a7", "#56b4e9", VERMILION, INK];
const DASHES = ["solid", "dash", "dot", "dashdot"];

// Plotly reads tags and %{...} in its labels.
const plain = (text) => String(text).replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);

const axis = (title, more = {}) =>
  ({ title: { text: title, standoff: 6 }, gridcolor: "#edf0f3", zeroline: false, ...more });
const SHARE = { range: [-0.02, 1.02] };

// The library comes last in the file, so that the figures can be read while it loads.
const libraryLoaded = new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));

async function chart(id, traces, xaxis, yaxis, more = {}) {
  await libraryLoaded;
  // What is on the screen is drawn and shown first.
  if (!$(id).data && $(id).getBoundingClientRect().top > innerHeight) await new Promise((resolve) => setTimeout(resolve, 50));
  const legendMayWrap = $(id).clientWidth < 110 * traces.filter((trace) => trace.showlegend !== false).length + 80;
  const layout = {
    height: 270, margin: { l: 56, r: 24, t: 30, b: 44, autoexpand: legendMayWrap }, xaxis, yaxis,
    font: { family: "system-ui, sans-serif", size: 12, color: "#566070" },
    showlegend: true, legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" }, ...more,
  };
  return Plotly.react(id, traces, layout, { responsive: true, displayModeBar: false });
}

const lineOf = (name, x, y, color, dash = "solid") =>
  ({ name, x, y, mode: "lines", line: { color, dash, width: dash === "dot" ? 1.5 : 2 } });

const markerAt = (x, y) =>
  ({ name: "Threshold", x: [x], y: [y], mode: "markers", showlegend: false, marker: { color: INK, size: 11, line: { color: "#fff", width: 2 } } });

const uprightAt = (x) =>
  ({ shapes: [{ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { color: INK, width: 1.5 } }] });

const saying = (text) => ({ annotations: [{ text: plain(text), showarrow: false, xref: "paper", yref: "paper", x: 0.5, y: 0.5 }] });
