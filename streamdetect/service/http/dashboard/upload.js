// Making a stream of a file that is dropped on the page or chosen.

import { h } from "../../../charts/web/dom.js";
import { counted } from "../../../charts/web/format.js";
import { call, get, streamPath } from "./api.js";
import { notify } from "./notices.js";
import { go } from "./route.js";

const CHOICES = {
  date_order: { dmy: "Day first", mdy: "Month first", ymd: "Year first" },
  decimal_mark: { ".": "A point, as in 1.5", ",": "A comma, as in 1,5" },
};
const ASKABLE = [...Object.keys(CHOICES), "key_field", "time_field"];

export function fileButton(label) {
  const input = h("input", { type: "file", hidden: true, onchange: () => upload(...input.files).then(() => (input.value = "")) });
  return h("span", {}, input, h("button", { onclick: () => input.click() }, label));
}

export function acceptDrops(signal) {
  const onDrag = (isOver) => (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", isOver);
    if (event.type === "drop") [...event.dataTransfer.files].forEach((file) => upload(file));
  };
  for (const [name, isOver] of Object.entries({ dragover: true, dragleave: false, drop: false })) addEventListener(name, onDrag(isOver), { signal });
}

async function upload(file, reading = {}) {
  if (!file) return;
  notify(`Reading ${file.name}…`);
  try {
    const stream = await unusedName(file.name.replace(/(\.\w{1,7}){1,2}$/, "").trim() || "file");
    const { accepted, incidents, notes } = await call("POST", streamPath(stream, "/file"), { query: reading, body: file });
    notify([`${counted(accepted, "record")} and ${counted(incidents, "incident")}.`, ...notes].join(" "));
    go({ stream, all: 1 });
  } catch (error) {
    const setting = ASKABLE.find((name) => error.status === 422 && error.message.includes(name) && !(name in reading));
    if (!setting) return notify(`${file.name}: ${error.message}`, { failed: true });
    ask(`${file.name}: ${error.message}`, setting, (answer) => upload(file, { ...reading, [setting]: answer }));
  }
}

async function unusedName(wanted) {
  const taken = new Set((await get("streams")).streams.map((stream) => stream.name));
  let name = wanted;
  for (let number = 2; taken.has(name); number++) name = `${wanted}-${number}`;
  return name;
}

/** Where a file is ambiguous, the service names the setting that would decide. */
function ask(question, setting, onAnswer) {
  const options = Object.entries(CHOICES[setting] ?? {}).map(([value, words]) => h("option", { value }, words));
  const answer = h(options.length ? "select" : "input", { required: true }, options);
  const buttons = h(".row", {}, h("button.primary", { value: "go" }, "Read it"), h("button", { formnovalidate: true }, "Cancel"));
  const form = h("form.stack", { method: "dialog" }, h("p", {}, question), h("label.row", {}, setting, answer), buttons);
  const dialog = document.body.appendChild(h("dialog.card", { "aria-label": "A question about the file" }, form));
  dialog.onclose = () => (dialog.remove(), dialog.returnValue && onAnswer(answer.value));
  dialog.showModal();
}
