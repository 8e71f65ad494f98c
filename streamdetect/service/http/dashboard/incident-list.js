// Lists of incidents: that of one stream, and the view of them all.

import { fill, h } from "../../../charts/web/dom.js";
import { clockOf, figure } from "../../../charts/web/format.js";
import { get } from "./api.js";
import { keepFresh } from "./live.js";
import { incidentHref } from "./route.js";

const PAGE = 50;

export const peakScore = ({ first, last }) => (first.score === null && last.score === null ? null : Math.max(first.score, last.score));

export function when(alert, zone) {
  return alert.time ? clockOf(zone).label(Date.parse(alert.time)).replace(/\.\d+$/, "") : `record ${figure(alert.seq, 15)}`;
}

export function stateOf({ last, verdict }) {
  return last.state === "resolved" ? h("span.muted", {}, verdict ?? "resolved") : h("span.open", {}, "open");
}

export function incidentRow(incident, zone, { link = incidentHref(incident.first), source, selected, note = stateOf(incident) }) {
  const { first, last } = incident;
  const score = peakScore(incident);
  return h(
    "a.incident",
    { href: link, "data-focus": first.incident, "aria-current": selected && "true" },
    h(".row.small", {}, h(`span.kind.${last.kind}`, {}, last.kind), h("span.muted", {}, when(first, zone)), h("span.end", {}, note)),
    h("span", {}, source && h("b", {}, `${source} `), first.message, score !== null && h("span.muted.small.unbroken", {}, ` score ${score.toFixed(1)}`)),
  );
}

/** `row` makes an incident's element. Returns the list's element, and a function that draws it again. */
export function incidentList(stream, row, signal) {
  let limit = PAGE;
  let incidents = [];
  const onlyOpen = h("input", { type: "checkbox", onchange: () => again() });
  const older = h("button", { hidden: true, onclick: () => ((limit = Math.min(4 * limit, 10_000)), again()) }, "Show older ones");
  const rows = h(".incidents");
  const draw = () => fill(rows, incidents.length ? incidents.map(row) : h("p.muted.empty", {}, onlyOpen.checked ? "None is open." : "None so far."));
  let known = null;
  const refresh = async () => {
    ({ incidents } = await get("incidents", { stream, limit, open: onlyOpen.checked }, signal));
    older.hidden = incidents.length < limit;
    if (known !== (known = JSON.stringify([onlyOpen.checked, incidents]))) draw();
  };
  const again = keepFresh(refresh, signal, (alert) => !stream || alert.stream === stream);
  const heading = h(".row.spread", {}, h(stream ? "h2" : "h1", {}, "Incidents"), h("label.row.small", {}, onlyOpen, "Only open"));
  return { element: h("section.card.stack", { id: "incident-list" }, heading, rows, older), draw, again };
}

export function incidentsView(parent, { signal }) {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const row = (incident) => incidentRow(incident, zone, { source: [incident.first.stream, incident.first.key].filter(Boolean).join(" · ") });
  fill(parent, incidentList(null, row, signal).element, h("p.muted.small", {}, `Times are in ${zone}.`));
}
