// The figures of a ranking, as plotly's data and layout.

import { axis, plain } from "../../charts/web/plot.js";

const titled = (colours, text, more) => axis(colours, { title: { text: plain(text), font: { size: 12 }, standoff: 8 }, automargin: true, ...more });
const logarithmic = { type: "log", minorloglabels: "complete" };

function framed(height, xaxis, yaxis, more = {}) {
  const legend = { orientation: "h", x: 0, y: 1, yanchor: "bottom", font: { size: 12 } };
  return { height, margin: { l: 8, r: 8, t: 8, b: 8 }, showlegend: true, legend, hovermode: "closest", xaxis, yaxis, ...more };
}

function cut(across, at, colours) {
  const place = across === "x" ? { x0: at, x1: at, yref: "paper", y0: 0, y1: 1 } : { y0: at, y1: at, xref: "paper", x0: 0, x1: 1 };
  return { type: "line", ...place, line: { color: colours.muted, width: 1, dash: "4px,4px" } };
}

function clouds(x, y, points, colours) {
  const many = x.length > 400;
  return [false, true].map((flagged) => {
    const own = (values) => values.filter((_, index) => points.outlier[index] === flagged);
    const marker = { color: flagged ? colours.outlier : colours.line, size: many ? 4 : 7, opacity: many && !flagged ? 0.35 : 0.75 };
    const hovertemplate = "row %{customdata:,}<br>%{x:.5~g}, %{y:.5~g}<extra></extra>";
    return { name: flagged ? "outliers" : "other rows", x: own(x), y: own(y), customdata: own(points.row), mode: "markers", marker, hovertemplate };
  });
}

export function scores({ log, edges, ordinary, flagged, simulated, threshold }, colours) {
  const tallest = Math.max(...ordinary, ...flagged);
  const rare = tallest > 300 && !simulated; // on a linear axis, a few outliers among many rows would not show
  const floor = rare ? 0.6 : 0;
  const steps = (counts) => ({
    x: edges.flatMap((edge) => [edge, edge]),
    y: [floor, ...counts.flatMap((count) => [count || floor, count || floor]), floor],
    mode: "lines",
    hoverinfo: "skip",
  });
  const filled = (name, counts, color) => ({ name, ...steps(counts), fill: "toself", fillcolor: color, opacity: 0.7, line: { width: 0 } });
  const data = [filled("other rows", ordinary, colours.line), filled("outliers", flagged, colours.outlier)];
  if (simulated) data.push({ name: "simulated", ...steps(simulated), line: { color: colours.text, width: 1.25 } });
  const xaxis = titled(colours, simulated ? "deviance" : "score", log ? { type: "log", dtick: edges.at(-1) > 1e8 * edges[0] ? 2 : 1 } : {});
  const yaxis = titled(colours, "rows", rare ? { type: "log", dtick: 1 } : { rangemode: "tozero" });
  return { data, layout: framed(290, xaxis, yaxis, { shapes: [cut("x", threshold, colours)] }) };
}

export function curves({ nu, points }, colours) {
  const curve = (name, part, color, more) => ({
    name, x: points.map((point) => point.nu), y: points.map((point) => point[part]), mode: "lines+markers", line: { color }, marker: { size: 4 }, ...more,
  });
  const data = [
    curve("normal accepted", "normal_accuracy", colours.line),
    curve("novel rejected", "novel_accuracy", colours.outlier),
    curve("support vectors", "support_vectors", colours.score, { yaxis: "y2", mode: "lines", line: { color: colours.score, dash: "dot" } }),
  ];
  const yaxis2 = titled(colours, "support vectors", { overlaying: "y", side: "right", showgrid: false, rangemode: "tozero", tickmode: "auto" });
  const yaxis = titled(colours, "share of rows", { range: [0, 1.04], tickformat: ".0%" });
  return { data, layout: framed(290, titled(colours, "nu"), yaxis, { yaxis2, hovermode: "x", shapes: [cut("x", nu, colours)] }) };
}

export function graph({ names, x, y, edges, blamed }, colours) {
  const ends = (places) => edges.flatMap(([a, b]) => [places[a], places[b], null]);
  const marker = {
    size: blamed.map((count) => 10 + 3 * Math.sqrt(count)),
    color: blamed.map((count) => (count ? colours.outlier : colours.line)),
    line: { color: colours.surface, width: 1.5 },
    opacity: 1,
  };
  const data = [
    { name: "edges", x: ends(x), y: ends(y), mode: "lines", line: { color: colours.score, width: 1 }, opacity: 0.55, hoverinfo: "skip" },
    { name: "fields", x, y, text: names.map(plain), mode: "markers+text", textposition: "top center", marker, hoverinfo: "text", cliponaxis: false },
  ];
  const height = Math.min(220 + 8 * names.length, 640);
  return { data, layout: { height, margin: { l: 30, r: 30, t: 20, b: 10 }, xaxis: { visible: false }, yaxis: { visible: false } } };
}

export function box({ summary: [low, q1, median, q3, high], points }, colours) {
  const statistics = { lowerfence: [low], q1: [q1], median: [median], q3: [q3], upperfence: [high] };
  const data = [
    { type: "box", orientation: "h", y: [0], ...statistics, width: 0.6, line: { color: colours.line, width: 1.5 }, fillcolor: colours.band, hoverinfo: "x" },
    { x: points, y: points.map(() => 0), mode: "markers", marker: { color: colours.outlier, size: 5, opacity: 0.55 }, hoverinfo: "x" },
  ];
  const yaxis = { visible: false, range: [-0.5, 0.5], fixedrange: true };
  return { data, layout: { height: 70, margin: { l: 6, r: 6, t: 4, b: 22 }, hovermode: "closest", xaxis: axis(colours, { nticks: 6 }), yaxis } };
}

export function regression({ fields, values, robust, classical, radius }, points, across, up, colours) {
  const data = clouds(values[across], values[up], points, colours);
  const present = values[across].filter((value) => value !== null);
  const ends = [Math.min(...present), Math.max(...present)];
  const fits = robust ? [["classical", classical, colours.muted, "dash"], ["robust", robust, colours.text, "solid"]] : [];
  for (const [name, { centre, covariance }, color, dash] of fits) {
    // The unit circle, stretched by the Cholesky factor of the two fields' covariance.
    const slope = covariance[across][up] / covariance[across][across] || 0;
    const width = radius * Math.sqrt(covariance[across][across]);
    const height = radius * Math.sqrt(Math.max(covariance[up][up] - slope * covariance[across][up], 0));
    const angles = Array.from({ length: 121 }, (_, step) => (step * Math.PI) / 60);
    const look = { name, legendgroup: name, mode: "lines", hoverinfo: "skip" };
    data.push(
      {
        ...look,
        x: angles.map((angle) => centre[across] + width * Math.cos(angle)),
        y: angles.map((angle) => centre[up] + slope * width * Math.cos(angle) + height * Math.sin(angle)),
        line: { color, dash, width: 1.5 },
      },
      { ...look, x: ends, y: ends.map((x) => centre[up] + slope * (x - centre[across])), line: { color, dash, width: 0.8 }, showlegend: false },
    );
  }
  return { data, layout: framed(400, titled(colours, fields[across]), titled(colours, fields[up])) };
}

export function distances({ robust, classical, cut: limit }, points, colours) {
  const scale = (values) => (Math.max(...values) > 30 * limit ? logarithmic : { rangemode: "tozero" });
  const [xaxis, yaxis] = [titled(colours, "classical distance", scale(classical)), titled(colours, "robust distance", scale(robust))];
  const shapes = [cut("x", limit, colours), cut("y", limit, colours)];
  return { data: clouds(classical, robust, points, colours), layout: framed(400, xaxis, yaxis, { shapes }) };
}
