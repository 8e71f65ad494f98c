// All streams, with what each is doing now.

import { fill, h } from "../../../charts/web/dom.js";
import { counted, duration, figure } from "../../../charts/web/format.js";
import { get, streamPath } from "./api.js";
import { keepFresh } from "./live.js";
import { href } from "./route.js";
import { fileButton } from "./upload.js";

const MOST_CARDS = 24;
const KEYS_A_CARD = 4;
const IDLE_SECONDS = 60;
const SVG = "http://www.w3.org/2000/svg";

export function overview(parent, { signal, isAdmin }) {
  const filter = h("input", { type: "search", placeholder: "Find a stream", "aria-label": "Find a stream", oninput: () => again() });
  const [cards, more, empty] = [h(".cards"), h("p.muted"), welcome(isAdmin)];
  const heading = h(".row.spread", {}, h("h1", {}, "Streams"), h(".row", {}, filter, isAdmin && fileButton("Add a file")));
  heading.hidden = empty.hidden = true;
  fill(parent, heading, cards, more, empty);

  const again = keepFresh(async () => {
    const { streams } = await get("streams", {}, signal);
    const matching = streams.filter((stream) => stream.name.toLowerCase().includes(filter.value.toLowerCase()));
    const listed = matching.toSorted((a, b) => Math.sign(b.open_incidents) - Math.sign(a.open_incidents)).slice(0, MOST_CARDS);
    const activities = await Promise.all(listed.map((stream) => get(streamPath(stream.name, "/now"), {}, signal)));
    heading.hidden = !(empty.hidden = streams.length > 0);
    fill(cards, listed.map((stream, index) => card(stream, activities[index])));
    fill(more, matching.length > listed.length && `and ${counted(matching.length - listed.length, "more stream")}`);
  }, signal);
}

function welcome(isAdmin) {
  const address = new URL("v1/streams/demo/records", location).href;
  const token = document.getElementById("sign-out").hidden ? "" : ' -H "Authorization: Bearer $STREAMDETECT_TOKEN"';
  return h(
    "section.card.stack.welcome",
    {},
    h("h1", {}, "No streams yet"),
    h("p", {}, "Post a record, and its stream appears here. There is nothing to set up first."),
    h("pre", { id: "first-post", tabindex: 0 }, `curl ${address}${token} -d '{"cpu": 41.5, "mem": 70.1}'`),
    isAdmin && h(".drop", {}, h("p", {}, "Or drop a CSV, JSON, Parquet or xlsx file anywhere on this page."), fileButton("Choose a file")),
  );
}

export function figuresOf(stream, now) {
  const idle = now.idle_seconds > IDLE_SECONDS;
  const entries = [
    ["Open incidents", figure(stream.open_incidents), stream.open_incidents > 0],
    ["Records", figure(stream.records)],
    idle ? ["Last record", `${duration(now.idle_seconds * 1e3)} ago`] : ["Per second", figure(now.records_a_second ?? 0, 3)],
    stream.keys > 1 && ["Keys", figure(stream.keys)],
    stream.warm_up_left > 0 && ["Warm-up", `${figure(stream.warm_up_left)} to go`],
  ];
  const entry = ([name, value, alarming]) => h("div", {}, h("dt", {}, name), h(alarming ? "dd.alarming" : "dd", {}, value));
  return h("dl.figures", {}, entries.filter(Boolean).map(entry));
}

function card(stream, now) {
  const title = h("h2", {}, h("a", { href: href({ stream: stream.name }), "data-focus": stream.name }, stream.name));
  const keys = now.keys.slice(0, KEYS_A_CARD).map((entry) => {
    const link = { href: href({ stream: stream.name, key: entry.key }), "data-focus": `${stream.name}/${entry.key}` };
    const score = h(entry.open_incidents ? "span.number.alarming" : "span.number.muted", {}, entry.score?.toFixed(1) ?? "–");
    return h("a.hot", link, h("span", {}, entry.key ?? entry.field ?? ""), sparkline(entry.values ?? []), score);
  });
  const caption = h(".row.spread.muted.small", {}, h("span", {}, stream.keys > 1 ? "Most anomalous now" : "Now"), h("span", {}, "score"));
  return h("section.card.stack", {}, title, figuresOf(stream, now), keys.length > 0 && h("div", {}, caption, keys));
}

function sparkline(values) {
  const points = values.map((value, index) => [index, value]).filter(([, value]) => value !== null);
  const [low, high] = [Math.min, Math.max].map((extreme) => extreme(...points.map(([, value]) => value)));
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", `0 -0.1 ${Math.max(values.length - 1, 1)} 1.2`);
  svg.setAttribute("preserveAspectRatio", "none");
  svg.ariaHidden = "true";
  const line = svg.appendChild(document.createElementNS(SVG, "polyline"));
  line.setAttribute("points", points.map(([index, value]) => `${index},${high > low ? (high - value) / (high - low) : 0.5}`).join(" "));
  return svg;
}
