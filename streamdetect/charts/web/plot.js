// plotly, in the page's colours.

const NAMES = ["text", "muted", "grid", "surface", "line", "band", "outlier", "change", "score", "shade", "trial"];
const CONFIG = { displayModeBar: false, showTips: false, doubleClick: "reset" };

export function palette() {
  const probe = document.body.appendChild(document.createElement("i"));
  const colours = NAMES.map((name) => {
    probe.style.color = `var(--${name})`;
    return [name, getComputedStyle(probe).color];
  });
  probe.remove();
  return Object.fromEntries(colours);
}

/** plotly reads tags in its labels and `%{}` in its templates, so users' text must pass through here. */
export function plain(text) {
  return String(text).replace(/[&<>%$]/g, (character) => `&#${character.charCodeAt(0)};`);
}

export function axis(colours, more = {}) {
  return { gridcolor: colours.grid, zeroline: false, tickfont: { size: 11, color: colours.muted }, exponentformat: "SI", ...more };
}

export function draw(element, colours, { data, layout }, config = {}) {
  const common = {
    width: element.clientWidth,
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    showlegend: false,
    font: { family: getComputedStyle(element).fontFamily, size: 12, color: colours.text },
    hoverlabel: { bgcolor: colours.surface, bordercolor: colours.muted, font: { color: colours.text } },
    // On a touch screen a drag must scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
  };
  return Plotly.react(element, data, { ...common, ...layout }, { ...CONFIG, ...config });
}

/** Call `redraw` when the element's width or the page's colours change, until `signal` aborts. */
export function whenRestyled(element, redraw, signal) {
  let width = element.clientWidth;
  const observer = new ResizeObserver(() => {
    if (element.clientWidth && width !== (width = element.clientWidth)) requestAnimationFrame(redraw);
  });
  observer.observe(element);
  signal?.addEventListener("abort", () => observer.disconnect());
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw, { signal });
  addEventListener("themechange", redraw, { signal });
}
