// Puts the report's figures in their places.

import { fill, h } from "../../charts/web/dom.js";
import { counted } from "../../charts/web/format.js";
import { draw, palette, whenRestyled } from "../../charts/web/plot.js";
import { legend, Timeline } from "../../charts/web/timeline.js";
import * as figures from "./figures.js";

const data = JSON.parse(document.getElementById("data").textContent);

function plot(parent, figureOf) {
  const element = parent.appendChild(h("div"));
  const redraw = () => {
    const colours = palette();
    draw(element, colours, figureOf(colours));
  };
  whenRestyled(element, redraw);
  redraw();
  return redraw;
}

function choice(label, names, chosen, onchange) {
  const options = names.map((name, index) => h("option", { value: index, selected: name === chosen }, name));
  return h("select", { "aria-label": label, onchange }, options);
}

function showTimeline(parent) {
  let chart;
  const overview = () => data.overviews[keys.value];
  const show = (next, selected) => {
    chart = next;
    whole.disabled = !selected;
    fill(caption, selected && [chart.key && `${chart.key}: `, chart.incidents.find((mark) => mark.incident === selected)?.message]);
    timeline.show(chart, { selected });
  };
  const zoom = (range) => {
    whole.disabled = false;
    range ? timeline.show(chart, {}, range) : show(overview());
  };
  const closeUp = (incident) => incident in data.closeUps && show(data.closeUps[incident], incident);
  const timeline = new Timeline({ onRange: zoom, onPick: closeUp });
  const keys = choice("Key", data.overviews.map((each) => each.key ?? "no key"), null, () => show(overview()));
  const whole = h("button", { onclick: () => show(overview()) }, "Whole file");
  const caption = h("b", { role: "status" });
  fill(parent, h(".row.spread", {}, h(".row", {}, overview().key !== null && keys, whole, caption), legend()), timeline.element);
  show(overview());
  for (const button of document.querySelectorAll("[data-incident]")) {
    button.addEventListener("click", () => {
      closeUp(button.dataset.incident);
      document.getElementById("series").scrollIntoView();
      timeline.element.focus({ preventScroll: true });
    });
  }
}

function showRegression(parent) {
  const { fields, pair } = data.regression;
  const [x, y] = ["Across", "Up"].map((label, index) => choice(label, fields, pair[index], () => redraw()));
  fill(parent, h(".row", {}, y, h("span.muted", {}, "against"), x));
  const redraw = plot(parent, (colours) => figures.regression(data.regression, data.points, +x.value, +y.value, colours));
}

function showBoxes(parent) {
  const cells = data.boxes.map((box) =>
    h("div", {}, h(".row.spread.small", {}, h("b", {}, box.name), h("span.muted", {}, `${counted(box.beyond, "value")} beyond`))),
  );
  fill(parent, cells);
  data.boxes.forEach((box, index) => plot(cells[index], (colours) => figures.box(box, colours)));
}

const parts = {
  timeline: showTimeline,
  regression: showRegression,
  boxes: showBoxes,
  scores: (parent) => plot(parent, (colours) => figures.scores(data.scores, colours)),
  curves: (parent) => plot(parent, (colours) => figures.curves(data.curves, colours)),
  graph: (parent) => plot(parent, (colours) => figures.graph(data.graph, colours)),
  distances: (parent) => plot(parent, (colours) => figures.distances(data.distances, data.points, colours)),
};
for (const [name, show] of Object.entries(parts)) {
  const parent = document.getElementById(name);
  if (parent) show(parent);
}
