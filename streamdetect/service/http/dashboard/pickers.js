// The controls above the timeline. Each changes the address, and `show` brings it in line with a chart.

import { fill, h } from "../../../charts/web/dom.js";
import { get, streamPath } from "./api.js";
import { go, href, route } from "./route.js";

const HOUR = 3_600_000;
const SPANS = { Hour: HOUR, Day: 24 * HOUR, Week: 168 * HOUR, Month: 720 * HOUR };
const MOST_FIELDS = 12;

export function keyPicker(stream, signal) {
  const options = h("datalist", { id: "keys" });
  const suggest = async () => {
    const containing = input.value;
    const found = await get(streamPath(stream, "/keys"), { containing }, signal).catch(() => null);
    if (found && containing === input.value) fill(options, found.keys.map((value) => h("option", { value })));
  };
  const onchange = () => input.value && (go({ ...route(), key: input.value, incident: null }), (input.value = ""));
  const input = h("input", { id: "key", list: "keys", autocomplete: "off", onfocus: suggest, oninput: suggest, onchange });
  const element = h("label.row.key", { hidden: true }, h("span.muted", {}, "Key"), input, options);
  // The key in view is the placeholder, since a browser suggests only what matches the value.
  const show = (chart, status) => ((element.hidden = chart.key === null && status.keys <= 1), (input.placeholder = chart.key ?? ""));
  return { element, show };
}

export function fieldPicker() {
  const [summary, boxes] = [h("summary.button"), h(".card.menu")];
  const element = h("details.picker", { hidden: true }, summary, boxes);
  const show = (chart) => {
    const chosen = chart.fields.map((field) => field.name);
    const box = (name) => {
      const checked = chosen.includes(name);
      const onchange = () => go({ ...route(), field: checked ? chosen.filter((other) => other !== name) : [...chosen, name] });
      const disabled = checked ? chosen.length === 1 : chosen.length >= MOST_FIELDS;
      return h("label.row", {}, h("input", { type: "checkbox", checked, disabled, onchange, "data-focus": name }), name);
    };
    element.hidden = chart.known_fields.length < 2;
    fill(summary, `Fields: ${chosen.length} of ${chart.known_fields.length}`);
    fill(boxes, chart.known_fields.map(box));
  };
  return { element, show };
}

export function rangePicker(timeline, withRange) {
  const spans = h("nav.segments", { "aria-label": "Range" });
  const step = (sign, label, ...by) => h("button", { "aria-label": label, title: label, onclick: () => timeline.range && timeline.step(...by) }, sign);
  const steps = h(".segments", {}, step("‹", "Earlier", -0.5, 1), step("−", "Zoom out", 0, 3), step("+", "Zoom in", 0, 1 / 3), step("›", "Later", 0.5, 1));
  const show = (chart) => {
    const { start, last, all, incident } = route();
    const link = (name, range, current) => h("a.button", { href: href(withRange(range)), "aria-current": current && "true", "data-focus": name }, name);
    const timed = chart.timed ? Object.entries(SPANS).map(([name, span]) => link(name, { last: span }, +last === span)) : [];
    fill(spans, link("Latest", { incident: null }, !(start || last || all || incident)), timed, link("All", { all: 1 }, Boolean(all)));
  };
  return { element: h(".row", {}, spans, steps), show };
}
