// One stream: its timeline, its incidents and its backtest.

import { fill, h } from "../../../charts/web/dom.js";
import { counted } from "../../../charts/web/format.js";
import { Timeline, legend } from "../../../charts/web/timeline.js";
import { get, streamPath } from "./api.js";
import { backtestPanel } from "./backtest.js";
import { incidentCard } from "./incident-card.js";
import { incidentList, incidentRow } from "./incident-list.js";
import { keepFresh } from "./live.js";
import { figuresOf } from "./overview.js";
import { fieldPicker, keyPicker, rangePicker } from "./pickers.js";
import { go, href, route } from "./route.js";

export function streamView(parent, { signal, isAdmin }) {
  const name = route().stream;
  let status = null;
  let chart = null;
  let trial = [];
  let drawn = null;
  let explained = null;
  const zone = () => status?.settings.timezone ?? "UTC";
  /** This view, with the given range in place of its own. */
  const withRange = (range) => ({ stream: name, key: chart?.key, field: route().field, incident: route().incident, ...range });

  const timeline = new Timeline({
    onRange: (range) => go(withRange(range ? { start: Math.round(range[0]), end: Math.round(range[1]) } : { all: 1 })),
    onPick: (incident) => go({ stream: name, incident }),
    signal,
  });
  const [figures, problems, card, caption] = [h("div"), h(".stack.tight"), h(".chosen"), h("p.muted.small", { id: "caption" })];
  const [keys, fields, ranges] = [keyPicker(name, signal), fieldPicker(), rangePicker(timeline, withRange)];
  const row = (incident) => incidentRow(incident, zone(), { source: incident.first.key, selected: incident.first.incident === route().incident });
  const list = incidentList(name, row, signal);
  const backtest = backtestPanel(name, { signal, isAdmin, onTrial: (incidents) => ((trial = incidents), (drawn = null), again()) });
  const tools = h(".row.spread", {}, h(".row", {}, keys.element, fields.element), ranges.element);
  const charts = h("section.card.stack.charts", { "aria-label": "Charts" }, tools, timeline.element, h(".row.spread", {}, caption, legend()));
  const columns = h(".columns", {}, h(".stack", {}, charts, backtest.element), h("aside.stack", {}, card, list.element));
  fill(parent, h(".row.spread.title", {}, h("h1", {}, name), figures), problems, columns);

  async function refresh() {
    const place = route();
    const [next, now, incident] = await Promise.all([
      get(streamPath(name), {}, signal),
      get(streamPath(name, "/now"), {}, signal),
      place.incident && get(`incidents/${encodeURIComponent(place.incident)}`, {}, signal),
    ]).catch((error) => {
      if (error.status === 404 && !status) fill(parent, h("section.card.stack.narrow", {}, h("h1", {}, "Not found"), h("p", {}, error.message), h("a", { href: href({}) }, "All streams")));
      throw error;
    });
    const zoneWas = zone();
    status = next;
    if (zone() !== zoneWas) list.draw();
    fill(figures, figuresOf(status, now));
    fill(problems, problemsOf(status).map((problem) => h("p.problem", {}, problem)));
    backtest.show(status);
    if (explained !== (explained = JSON.stringify(incident ?? null))) {
      fill(card, incident && incidentCard(incident, zone(), { isAdmin, onJudged: () => (again(), list.again()) }));
    }
    // A stream with keys opens on the most anomalous one, and then stays on it.
    const key = place.key ?? (chart?.records ? chart.key : now.keys[0]?.key);
    const state = JSON.stringify([place, key, status.records, status.generation, status.open_incidents, status.settings]);
    if (state !== drawn && !timeline.isHeld) await drawChart(place, key), (drawn = state);
  }

  async function drawChart({ start, end, last, all, incident, field }, key) {
    const bins = Math.min(Math.max(Math.round(1.4 * timeline.element.clientWidth), 200), 3_000);
    chart = await get(streamPath(name, "/chart"), { key, start, end, last, all, incident, field, bins }, signal);
    keys.show(chart, status);
    fields.show(chart);
    ranges.show(chart);
    const unit = status.settings.interval || status.settings.align ? "bucket" : "record";
    fill(caption, chart.window ? `${counted(chart.records, unit)}${chart.timed ? `, in ${chart.timezone}` : ""}. Drag to zoom.` : `No ${unit}s here yet.`);
    timeline.element.hidden = !chart.window;
    const places = trial.filter(({ first }) => first.key === chart.key).map(({ first }) => (chart.timed ? Date.parse(first.time) : first.seq));
    if (chart.window) await timeline.show(chart, { selected: incident, trial: places });
  }

  const again = keepFresh(refresh, signal, (alert) => alert.stream === name);
  return () => {
    again();
    list.draw();
    if (route().incident && columns.getBoundingClientRect().top < 0) columns.scrollIntoView();
  };
}

function problemsOf(status) {
  return [
    ...(status.needs ?? []),
    status.unscored > 0 && `${counted(status.unscored, "record")} of keys past the limit are stored but not scored.`,
    status.unreadable > 0 && `${counted(status.unreadable, "value")} could not be read, and count as missing.`,
    ...status.failing_receivers.map((receiver) => `Alerts are not reaching ${receiver}.`),
  ].filter(Boolean);
}
