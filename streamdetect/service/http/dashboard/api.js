// Talking to the service. Addresses are relative, so that it also works under a proxy's path.

const FIRST_RETRY = 500;
const LONGEST_RETRY = 5_000;

export const streamPath = (name, rest = "") => `streams/${encodeURIComponent(name)}${rest}`;

export function search(parameters) {
  const pairs = Object.entries(parameters).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  return new URLSearchParams(pairs.filter(([, value]) => value !== null && value !== undefined && value !== "")).toString();
}

/** The reply's JSON. A refusal throws its message, with `status`, `code` and `field`. */
export async function call(method, path, { query = {}, json, ...options } = {}) {
  const body = json === undefined ? {} : { body: JSON.stringify(json) };
  const reply = await fetch(`v1/${path}?${search(query)}`, { method, ...body, ...options });
  if (reply.ok) return reply.status === 204 ? null : reply.json();
  const { error } = await reply.json().catch(() => ({ error: { message: `the service answered ${reply.status}` } }));
  if (reply.status === 401 && path !== "session") dispatchEvent(new Event("signedout"));
  throw Object.assign(new Error(error.message), { status: reply.status, code: error.code, field: error.field });
}

export const get = (path, query, signal) => call("GET", path, { query, signal });

/** Raise an `alert` event for each new alert, with no gap across reconnections, until `signal` aborts. */
export async function followAlerts(onConnection, signal) {
  let after = null;
  for (let wait = FIRST_RETRY; !signal.aborted; wait = Math.min(2 * wait, LONGEST_RETRY)) {
    // A browser cannot read the handshake's headers, so the starting point is asked for first.
    const reply = await fetch("v1/alerts?limit=1", { signal }).catch(() => null);
    if (reply?.status === 401) return dispatchEvent(new Event("signedout"));
    if (reply?.ok) {
      after = Math.min(after ?? Infinity, +reply.headers.get("Last-Alert-Id"));
      const socket = new WebSocket(new URL(`v1/alerts/ws?after=${after}`, location).href.replace(/^http/, "ws"));
      signal.addEventListener("abort", () => socket.close());
      socket.onopen = () => onConnection(Boolean((wait = FIRST_RETRY)));
      socket.onmessage = (message) => {
        const alert = JSON.parse(message.data);
        after = alert.id;
        dispatchEvent(new CustomEvent("alert", { detail: alert }));
      };
      await new Promise((resolve) => (socket.onclose = resolve));
    }
    if (signal.aborted) return;
    onConnection(false);
    await new Promise((resolve) => setTimeout(resolve, wait));
  }
}
