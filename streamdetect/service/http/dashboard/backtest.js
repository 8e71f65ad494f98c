// Trying another sensitivity or other detectors on the stored history, and then applying them.

import { fill, h } from "../../../charts/web/dom.js";
import { counted } from "../../../charts/web/format.js";
import { call, streamPath } from "./api.js";
import { incidentRow } from "./incident-list.js";
import { attempt, notify } from "./notices.js";
import { href } from "./route.js";

const WORDS = { low: 0.1, medium: 1, high: 10 };
const DETECTORS = ["auto", "mahalanobis", "mixture", "changefinder", "robust_z", "lof"];
const LOSS = "These settings rebuild the models, and some of the records have expired. What was learnt from those will be lost, and so will a frozen model.";
const MOST_ROWS = 200;
const MARGIN_RECORDS = 150;
const MARGIN_TIME = 6 * 3_600_000;

export function backtestPanel(stream, { signal, isAdmin, onTrial }) {
  let current = null;
  const slider = h("input", { type: "range", id: "sensitivity", min: -3, max: 2, step: 0.5 });
  const [reading, boxes, outcome] = [h("output", { for: "sensitivity" }), h(".row.detectors"), h(".stack", { id: "trial" })];
  const text = h("textarea", { rows: 10, spellcheck: "false", "aria-label": "All settings, as JSON" });
  const draft = () => JSON.parse(text.value);

  /** The text holds the draft. The slider and the boxes are views of it. */
  function edit(settings) {
    text.value = JSON.stringify(settings, null, 2);
    const sensitivity = WORDS[settings.sensitivity] ?? settings.sensitivity ?? 1;
    slider.value = Math.log10(sensitivity);
    fill(reading, `× ${sensitivity}`);
    const label = (detector) => detector.name ?? detector.type;
    const chosen = settings.detectors ?? [{ type: "auto" }];
    const offered = new Map([...DETECTORS.map((type) => ({ type })), ...current.detectors, ...chosen].map((each) => [label(each), each]));
    const box = ([name, detector]) => {
      const others = chosen.filter((each) => label(each) !== name);
      const checked = others.length < chosen.length;
      const onchange = () => edit({ ...settings, detectors: checked ? others : [...others, detector] });
      return h("label.row", {}, h("input", { type: "checkbox", checked, disabled: !others.length, onchange, "data-focus": name }), name);
    };
    fill(boxes, [...offered].map(box));
    clear();
  }

  function clear() {
    if (outcome.firstChild) fill(outcome), onTrial([]);
  }

  async function run() {
    const settings = draft();
    fill(outcome, h("p.muted", { role: "status" }, "Replaying the stored records…"));
    const result = await call("POST", streamPath(stream, "/backtest"), { json: settings, signal }).finally(() => fill(outcome));
    const apply = async (query) => {
      try {
        await call("PUT", streamPath(stream), { json: settings, query });
      } catch (error) {
        if (error.code !== "would_lose_models") throw error;
        const insist = h("button", { type: "button", onclick: attempt(() => apply({ discard_models: true })) }, "Apply them anyway");
        return fill(outcome, h(".row.spread", {}, h("p", { role: "alert" }, LOSS), insist));
      }
      notify("The new settings apply from now on.");
      clear();
    };
    const row = (incident) => incidentRow(incident, current.timezone, { link: around(incident), source: incident.first.key, note: incident.new && h("b.new", {}, "new") });
    const button = isAdmin && h("button.primary", { type: "button", onclick: attempt(() => apply({})) }, "Apply these settings");
    fill(outcome, h(".row.spread", {}, h("p", { role: "status" }, summary(result)), button), h(".incidents", {}, result.incidents.slice(0, MOST_ROWS).map(row)));
    onTrial(result.incidents.filter((incident) => incident.new));
  }

  function around({ first }) {
    const [at, margin] = first.time ? [Date.parse(first.time), MARGIN_TIME] : [first.seq, MARGIN_RECORDS];
    return href({ stream, key: first.key, start: at - margin, end: at + margin });
  }

  slider.oninput = () => edit({ ...draft(), sensitivity: +(10 ** slider.value).toPrecision(1) });
  text.onchange = () => {
    try {
      edit(draft());
    } catch (error) {
      notify(`These settings are not valid JSON: ${error.message}`, { failed: true });
    }
  };
  const form = h(
    "form.stack",
    { onsubmit: attempt(run) },
    h(".row", {}, h("label.caption", { for: "sensitivity" }, "Sensitivity"), h("span.muted.small", {}, "fewer"), slider, h("span.muted.small", {}, "more"), reading),
    h(".row", { role: "group", "aria-label": "Detectors" }, h("span.caption", {}, "Detectors"), boxes),
    h("details", {}, h("summary.muted", {}, "All settings"), text),
    h("div", {}, h("button", {}, "Run the backtest")),
  );
  const intro = h("div", {}, h("h2", {}, "Backtest"), h("p.muted.small", {}, "See the incidents that the stored history would have given. Nothing changes until you apply."));
  const show = ({ settings }) => JSON.stringify(settings) !== JSON.stringify(current) && edit((current = settings));
  return { element: h("section.card.stack", { id: "backtest" }, intro, form, outcome), show };
}

function summary({ count, stored_count: stored, new: added, gone, records, stored_records: all }) {
  const part = records < all ? ` Time ran out after the oldest ${counted(records, "record")}.` : "";
  return [h("b", {}, counted(count, "incident")), ` in place of ${stored.toLocaleString("en-US")}: ${added} new and ${gone} gone.${added ? " Squares mark the new ones on the timeline." : ""}${part}`];
}
