// The timeline on a page: the figure, its headings and read-outs, and zooming by pointer or keyboard.

import { fill, h } from "./dom.js";
import { clockOf, counted, figure } from "./format.js";
import { draw, palette, whenRestyled } from "./plot.js";
import { HEADING, MARGIN, rowsOf, timelineFigure } from "./timeline-figure.js";

const STEPS = { ArrowLeft: [-0.25, 1], ArrowRight: [0.25, 1], "+": [0, 0.5], "=": [0, 0.5], "-": [0, 2] };
const PICK_WITHIN_PIXELS = 12;

export class Timeline {
  #plot = h("div");
  #headings = h("div");
  #cursor = h(".cursor", { hidden: true });
  #chart = null;
  #marks = {};
  #listening = false;
  #pressedAt = null;

  /** `onRange` gets the range asked for, or null for everything. `onPick` gets the name of a clicked incident. */
  constructor({ onRange, onPick, signal }) {
    this.onRange = onRange;
    this.onPick = onPick;
    const label = "Timeline. The arrow keys move it, plus and minus zoom, and 0 shows everything.";
    this.element = h(".timeline", { tabindex: 0, role: "group", "aria-label": label }, this.#plot, this.#headings, this.#cursor);
    this.element.addEventListener("keydown", (event) => this.#onKey(event));
    this.element.addEventListener("pointermove", (event) => this.#readOut(this.#positionAt(event)));
    this.element.addEventListener("pointerleave", () => this.#readOut(null));
    this.element.addEventListener("pointerdown", (event) => (this.#pressedAt = event.clientX), { capture: true });
    addEventListener("pointerup", (event) => this.#onRelease(event), { signal, capture: true });
    addEventListener("pointercancel", () => (this.#pressedAt = null), { signal, capture: true });
    whenRestyled(this.element, () => this.#chart && this.#draw(), signal);
    signal?.addEventListener("abort", () => {
      this.#chart = null;
      Plotly.purge(this.#plot);
    });
  }

  /** A redraw in the middle of a drag would cancel it. */
  get isHeld() {
    return this.#pressedAt !== null;
  }

  show(chart, marks = {}, range = chart.window) {
    const pad = range[1] > range[0] ? (range[1] - range[0]) / 200 : chart.timed ? 30_000 : 1;
    [this.#chart, this.#marks, this.range] = [chart, marks, range];
    this.shownRange = [range[0] - pad, range[1] + pad];
    return this.#draw();
  }

  /** Move by a share of the range, and scale it about its middle. */
  step(move, scale) {
    const [low, high] = this.range;
    const span = Math.max(high - low, 2);
    const middle = (low + high) / 2 + move * span;
    this.onRange([middle - (scale * span) / 2, middle + (scale * span) / 2]);
  }

  async #draw() {
    const colours = palette();
    this.#readOut(this.pointer ?? null);
    await draw(this.#plot, colours, timelineFigure(this.#chart, this.shownRange, colours, this.#marks), { doubleClick: false });
    if (this.#listening || !this.#chart) return;
    this.#listening = true;
    this.#plot.on("plotly_doubleclick", () => this.onRange(null));
    this.#plot.on("plotly_relayout", (change) => {
      const ends = [change["xaxis.range[0]"], change["xaxis.range[1]"]];
      if (ends.includes(undefined)) return;
      this.onRange(this.#chart.timed ? ends.map(clockOf(this.#chart.timezone).read) : ends);
    });
  }

  #onKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || !this.#chart) return;
    if (event.key === "0") this.onRange(null);
    else if (event.key in STEPS) this.step(...STEPS[event.key]);
    else return;
    event.preventDefault();
  }

  #onRelease(event) {
    const clicked = this.isHeld && Math.abs(event.clientX - this.#pressedAt) < 4;
    this.#pressedAt = null;
    const mark = clicked && this.#markNear(this.#positionAt(event));
    if (mark) this.onPick(mark.incident);
  }

  get #perPixel() {
    return (this.shownRange[1] - this.shownRange[0]) / (this.element.clientWidth - MARGIN.l - MARGIN.r);
  }

  #positionAt(event) {
    if (!this.#chart) return null;
    const pixels = event.clientX - this.element.getBoundingClientRect().left - MARGIN.l;
    const position = this.shownRange[0] + pixels * this.#perPixel;
    return pixels >= 0 && position <= this.shownRange[1] ? position : null;
  }

  #markNear(position) {
    if (position === null) return null;
    const starts = this.#chart.incidents.map((mark) => mark.start ?? Infinity);
    const index = nearest(starts, position);
    return Math.abs(starts[index] - position) <= PICK_WITHIN_PIXELS * this.#perPixel ? this.#chart.incidents[index] : null;
  }

  #readOut(position) {
    const chart = this.#chart;
    if (!chart) return;
    this.pointer = position;
    const bin = position === null || !chart.x.length ? null : nearest(chart.x, position);
    const headings = rowsOf(chart).map(({ field, detector, top }) =>
      h(
        ".heading",
        { style: { top: `${top - HEADING}px` } },
        h("b", {}, (field ?? detector).name),
        detector && h("span.muted", {}, "score"),
        bin !== null && h("span.reading", {}, field ? fieldReading(field, bin) : figure(detector.score[bin], 3)),
      ),
    );
    fill(this.#headings, headings);
    this.#cursor.hidden = bin === null;
    if (bin === null) return;
    const left = MARGIN.l + (chart.x[bin] - this.shownRange[0]) / this.#perPixel;
    const place = chart.timed ? clockOf(chart.timezone).label(chart.x[bin]) : `record ${figure(chart.x[bin])}`;
    const mark = this.#markNear(position);
    this.#cursor.style.left = `${Math.max(MARGIN.l, Math.min(left, this.element.clientWidth - MARGIN.r))}px`;
    this.#cursor.classList.toggle("flipped", left > this.element.clientWidth / 2);
    const count = chart.counts[bin] > 1 && ` · ${counted(chart.counts[bin], "record")}`;
    fill(this.#cursor, h("span", {}, place, count, mark && h("em", {}, mark.message)));
  }
}

export function legend() {
  const entries = { line: "value", band: "expected", dot: "outlier", pin: "incident", change: "change point" };
  return h(".legend", {}, Object.entries(entries).map(([look, name]) => h("span", {}, h(`i.key-${look}`), name)));
}

function nearest(places, position) {
  return places.reduce((best, place, index) => (Math.abs(place - position) < Math.abs(places[best] - position) ? index : best), 0);
}

function fieldReading(field, bin) {
  const [min, max, low, high] = [field.min[bin], field.max[bin], field.low[bin], field.high[bin]];
  const value = min === null ? "missing" : min === max ? figure(min, 6) : `${figure(min)} to ${figure(max)}`;
  return [value, low !== null && high !== null && h("span.muted", {}, ` expected ${figure(low)} to ${figure(high)}`)];
}
