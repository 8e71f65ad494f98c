// Keeping a view up to date without piling up requests.

import { notify } from "./notices.js";

const PERIOD = 2_000;
const LEAST_REST = 250;

/**
 * Call `refresh` now, every few seconds, and soon after each alert that `concerns` accepts, until `signal` aborts.
 * Returns a function that asks for a call as soon as the one in progress is over.
 */
export function keepFresh(refresh, signal, concerns = () => true) {
  let wanted = false;
  let wake = () => {};
  const again = () => ((wanted = true), wake());
  const rest = (milliseconds) => new Promise((resolve) => setTimeout((wake = resolve), milliseconds));
  let alerted = false;
  addEventListener("alert", (event) => (alerted ||= concerns(event.detail)), { signal });
  document.addEventListener("visibilitychange", again, { signal });
  (async () => {
    let lastError = null;
    while (!signal.aborted) {
      const began = performance.now();
      wanted = alerted = false;
      try {
        await refresh();
        lastError = null;
      } catch (error) {
        if (signal.aborted) return;
        // A lost connection shows in the header. Anything else is said once.
        if (error.status && error.status !== 401 && error.message !== lastError) notify(error.message, { failed: true });
        else if (!error.status && !/fetch|network|load failed/i.test(error.message)) reportError(error);
        lastError = error.message;
      }
      const [ended, took] = [performance.now(), performance.now() - began];
      const due = () => !document.hidden && performance.now() - ended > Math.max(alerted ? LEAST_REST : PERIOD, 2 * took);
      while (!wanted && !signal.aborted && !due()) await rest(LEAST_REST);
    }
  })();
  return again;
}
