// The timeline as a plotly figure: a row for each field and each detector, over one x axis.

import { clockOf } from "./format.js";
import { axis } from "./plot.js";

export const MARGIN = { l: 52, r: 12, t: 0, b: 40 };
export const HEADING = 28;
const SCORE_HEIGHT = 48;
const GAP_IN_STEPS = 10;
const DOTS_UP_TO = 100;

/** Each row with its place in pixels. */
export function rowsOf(chart) {
  const fieldHeight = Math.max(78, Math.min(280, Math.round(400 / Math.max(chart.fields.length, 1))));
  const rows = [
    ...chart.fields.map((field) => ({ field, height: fieldHeight })),
    ...chart.detectors.map((detector) => ({ detector, height: SCORE_HEIGHT })),
  ];
  let top = 0;
  return rows.map((row) => ({ ...row, top: (top += HEADING + row.height) - row.height }));
}

/** `selected` is an incident's name, and `trial` the positions of a backtest's incidents. */
export function timelineFigure(chart, range, colours, { selected, trial = [] }) {
  const at = chart.timed ? clockOf(chart.timezone).wall : (seq) => seq;
  const x = chart.x.map(at);
  const rows = rowsOf(chart);
  const height = rows.at(-1).top + rows.at(-1).height;
  const data = [];
  const layout = { height: height + MARGIN.b, margin: MARGIN, hovermode: false, shapes: [] };

  rows.forEach((row, index) => {
    const name = index ? `y${index + 1}` : "y";
    const { traces, yaxis } = row.field ? fieldRow(row.field, chart, x, colours) : scoreRow(row.detector, chart, x, colours);
    const domain = [Math.max(1 - (row.top + row.height) / height, 0), 1 - row.top / height];
    layout[name.replace("y", "yaxis")] = axis(colours, { domain, fixedrange: true, nticks: row.height > 120 ? 6 : 4, ...yaxis });

    const own = chart.incidents.filter((mark) => (row.field ? mark.field === row.field.name : mark.detector === row.detector.name));
    const [bottom, top] = yaxis.range;
    const changes = own.filter((mark) => mark.kind === "change" && mark.start !== null);
    const pins = (places, symbol, color) => ({
      x: places.map(at), y: places.map(() => top), mode: "markers", cliponaxis: false, marker: { symbol, color, size: 9 },
    });
    const inView = (place) => place !== null && place >= range[0] && place <= range[1];
    traces.push(
      {
        name: "changes",
        x: changes.flatMap((mark) => [at(mark.start), at(mark.start), null]),
        y: changes.flatMap(() => [bottom, top, null]),
        mode: "lines",
        line: { color: colours.change, width: changes.length > 20 ? 0.5 : 1.25, dash: "3px,3px" },
      },
      pins(changes.map((mark) => mark.start).filter(inView), "diamond", colours.change),
      pins(own.filter((mark) => mark.kind !== "change").map((mark) => mark.start).filter(inView), "triangle-down", colours.outlier),
    );
    if (!index) traces.push(pins(trial.filter(inView), "square-open", colours.trial));
    data.push(...traces.filter((trace) => trace.x.length).map((trace) => ({ ...trace, yaxis: name })));
  });

  const pad = (range[1] - range[0]) / 250;
  for (const mark of chart.incidents.filter((mark) => mark.incident === selected)) {
    const [x0, x1] = [(mark.start ?? range[0]) - pad, (mark.end ?? range[1]) + pad].map(at);
    layout.shapes.push({ type: "rect", x0, x1, yref: "paper", y0: 0, y1: 1, fillcolor: colours.shade, line: { width: 0 }, layer: "below" });
  }
  layout.xaxis = axis(colours, {
    type: chart.timed ? "date" : "linear", range: range.map(at), anchor: "free", position: 0, exponentformat: "none", tickangle: 0,
  });
  return { data, layout };
}

function fieldRow(field, chart, x, colours) {
  const line = { x: [], y: [] };
  const alone = [];
  for (const run of runs(chart.x, (bin) => field.min[bin] !== null)) {
    if (run.length === 1 || chart.x.length <= DOTS_UP_TO) alone.push(...run.map((bin) => [bin, field.max[bin]]));
    for (const bin of run) {
      // A bin is a stroke between its extremes, entered at the end nearer to where the line was.
      const [min, max] = [field.min[bin], field.max[bin]];
      const ends = min === max ? [min] : line.y.at(-1) > (min + max) / 2 ? [max, min] : [min, max];
      for (const end of ends) line.x.push(x[bin]), line.y.push(end);
    }
    line.x.push(null), line.y.push(null);
  }
  const range = valueRange(field);
  const clip = (value) => Math.max(range[0], Math.min(range[1], value));
  const band = { x: [], y: [] };
  for (const run of runs(chart.x, (bin) => field.low[bin] !== null || field.high[bin] !== null)) {
    for (const bin of run) band.x.push(x[bin]), band.y.push(clip(field.high[bin] ?? Infinity));
    for (const bin of run.reverse()) band.x.push(x[bin]), band.y.push(clip(field.low[bin] ?? -Infinity));
    band.x.push(null), band.y.push(null);
  }
  const traces = [
    { name: "band", ...band, mode: "lines", line: { width: 0 }, fill: "toself", fillcolor: colours.band },
    { name: "values", ...line, mode: "lines", line: { color: colours.line, width: chart.x.length > 600 ? 0.8 : 1.3 } },
    dots("alone", alone, x, colours.line, 4),
    dots("outliers", field.flagged, x, colours.outlier, field.flagged.length > 60 ? 4 : 7),
  ];
  return { traces, yaxis: { range } };
}

/** Scores have no upper limit, so they are drawn on a root scale that keeps the threshold in sight. */
function scoreRow(detector, chart, x, colours) {
  const root = (score) => Math.sqrt(Math.max(score, 0));
  const highest = detector.score.reduce((most, score) => Math.max(most, score ?? 0), 0);
  const top = Math.min(Math.max(highest, 2 * chart.threshold), 10 * chart.threshold);
  const height = (score) => root(Math.min(score, top));
  const area = { x: [], y: [] };
  for (const run of runs(chart.x, (bin) => detector.score[bin] !== null)) {
    area.x.push(x[run[0]], ...run.map((bin) => x[bin]), x[run.at(-1)], null);
    area.y.push(0, ...run.map((bin) => height(detector.score[bin])), 0, null);
  }
  const ticks = [0, chart.threshold, Math.floor(top)].filter((tick, index) => index < 2 || tick > 2.5 * chart.threshold);
  const flagged = detector.flagged.map(([bin, score]) => [bin, height(score)]);
  const traces = [
    { name: "scores", ...area, mode: "lines", line: { color: colours.score, width: 0.8 }, fill: "toself", fillcolor: colours.grid },
    { name: "threshold", x: x.length ? [x[0], x.at(-1)] : [], y: [root(chart.threshold), root(chart.threshold)], mode: "lines", line: { color: colours.outlier, width: 0.7, dash: "2px,3px" } },
    dots("anomalies", flagged, x, colours.outlier, 4),
  ];
  return { traces, yaxis: { range: [0, 1.12 * root(top)], tickvals: ticks.map(root), ticktext: ticks.map((tick) => `${+tick.toFixed(1)}`), showgrid: false } };
}

function dots(name, points, x, color, size) {
  return { name, x: points.map(([bin]) => x[bin]), y: points.map(([, value]) => value), mode: "markers", marker: { color, size } };
}

/** All of the values, and as much of the band as does not flatten them. */
function valueRange(field) {
  const least = (values) => values.reduce((a, b) => (b === null ? a : Math.min(a, b)), Infinity);
  const most = (values) => values.reduce((a, b) => (b === null ? a : Math.max(a, b)), -Infinity);
  const [min, max] = [least(field.min), most(field.max)];
  if (min > max) return [0, 1];
  const span = max - min || Math.abs(max) / 10 || 1;
  const low = Math.max(Math.min(min, least(field.low)), min - (min >= 0 ? Math.min(min, span / 2) : span / 2));
  const high = Math.min(Math.max(max, most(field.high)), max + span / 2);
  return [low - 0.06 * span, high + 0.14 * span];
}

/** The bins that `has` accepts, split wherever far more than the usual step lies between two. */
function runs(x, has) {
  const bins = [...x.keys()].filter(has);
  const steps = bins.slice(1).map((bin, index) => x[bin] - x[bins[index]]);
  const longest = GAP_IN_STEPS * steps.toSorted((a, b) => a - b)[Math.floor(steps.length * 0.75)];
  const found = [];
  bins.forEach((bin, index) => (index && steps[index - 1] <= longest ? found.at(-1).push(bin) : found.push([bin])));
  return found;
}
