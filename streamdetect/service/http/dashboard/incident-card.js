// One incident explained, with the three verdicts.

import { h } from "../../../charts/web/dom.js";
import { figure } from "../../../charts/web/format.js";
import { call } from "./api.js";
import { peakScore, stateOf, when } from "./incident-list.js";
import { attempt } from "./notices.js";
import { href } from "./route.js";

const VERDICTS = {
  unlikely: ["Rare, but normal", "Stay quiet about the like of it."],
  discordant: ["This is the new normal", "Learn again from where it began."],
  contaminated: ["The data was wrong", "Unlearn these records. They stay visible."],
};
const COUNTABLE_SCORE = 9;

export function incidentCard(incident, zone, { isAdmin, onJudged }) {
  const { first, last, verdict } = incident;
  const close = h("a.button.end", { href: href({ stream: first.stream, key: first.key }), "aria-label": "Close", "data-focus": "close" }, "×");
  const judge = (name) => attempt(() => call("POST", `incidents/${first.incident}/feedback`, { json: { verdict: name } }).then(onJudged));
  const buttons = Object.entries(VERDICTS).map(([name, [title, effect]]) =>
    h("button.verdict", { onclick: judge(name), "data-focus": name }, h("b", {}, title), h("span.muted.small", {}, effect)),
  );
  return h(
    "section.card.stack",
    { id: "incident", "aria-label": "The chosen incident" },
    h(".row", {}, h(`span.kind.${last.kind}`, {}, last.kind), h("span.small", {}, stateOf(incident)), close),
    h("h2", {}, first.message),
    h("p.muted.small", {}, story(incident, zone)),
    first.fields.length > 0 && blame(first.fields),
    verdict && h("p", { role: "status" }, "Marked: ", h("b", {}, VERDICTS[verdict][0].toLowerCase()), "."),
    !verdict && isAdmin && h(".stack.tight", {}, h("h3", {}, "Not a real problem?"), buttons),
  );
}

function story(incident, zone) {
  const { first, last } = incident;
  const score = peakScore(incident);
  const odds = score > COUNTABLE_SCORE ? "far beyond anything seen before" : `about 1 in ${figure(+(10 ** score).toPrecision(1))}`;
  const labels = Object.entries(first.labels).map(([name, text]) => `${name}: ${text}`);
  return [
    `Raised by ${first.detector} at ${when(first, zone)}${first.key === null ? "" : ` for ${first.key}`}.`,
    score !== null && `Its score reached ${score.toFixed(1)}: ${odds}.`,
    last.id !== first.id && `At ${when(last, zone)}: ${last.message}.`,
    labels.length > 0 && `${labels.join(", ")}.`,
  ].filter(Boolean).join(" ");
}

function blame(fields) {
  const expectation = ({ low, high, expected }) => (low === null && high === null ? figure(expected) : `${figure(low)} to ${figure(high)}`);
  const row = (field) => {
    const cells = [figure(field.value), expectation(field), `${Math.round(100 * field.share)}%`];
    return h("tr", {}, h("td", {}, field.name), cells.map((cell) => h("td.number", {}, cell)));
  };
  const head = h("tr", {}, h("th", {}, "Field"), ["Value", "Expected", "Share"].map((name) => h("th.number", {}, name)));
  return h("table.small.blame", {}, head, fields.map(row));
}
