// Short messages in the corner of the page.

import { h } from "../../../charts/web/dom.js";

const MOST = 3;
const SHOWN_FOR = 7_000;

export function notify(content, { failed = false } = {}) {
  const parent = document.getElementById("notices");
  const notice = parent.appendChild(h(failed ? ".notice.failed" : ".notice", {}, content));
  if (parent.children.length > MOST) parent.firstChild.remove();
  setTimeout(() => notice.remove(), SHOWN_FOR);
}

/** A click handler that disables its button while `work` runs, and reports a refusal. */
export function attempt(work) {
  return async (event) => {
    event.preventDefault();
    const button = event.submitter ?? event.currentTarget;
    button.disabled = true;
    try {
      await work();
    } catch (error) {
      if (error.name !== "AbortError") notify(error.message, { failed: true });
    } finally {
      button.disabled = false;
    }
  };
}
