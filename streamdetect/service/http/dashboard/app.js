// The frame: which view is shown, signing in, the theme, and the alerts that arrive.

import { fill, h } from "../../../charts/web/dom.js";
import { call, followAlerts, get } from "./api.js";
import { incidentsView } from "./incident-list.js";
import { attempt, notify } from "./notices.js";
import { overview } from "./overview.js";
import { incidentHref, route } from "./route.js";
import { streamView } from "./stream.js";
import { acceptDrops } from "./upload.js";

const byId = (id) => document.getElementById(id);
let session = null; // aborts at sign-out
let isAdmin = false;
let shown = null;

async function start() {
  session?.abort();
  shown?.controller.abort();
  session = shown = null;
  const { roles, needs_token: needsToken } = await get("session");
  byId("sign-out").hidden = !needsToken || !roles.length;
  fill(byId("connection"));
  if (!roles.includes("admin") && !roles.includes("read")) return showSignIn();
  isAdmin = roles.includes("admin");
  session = new AbortController();
  followAlerts(showConnection, session.signal);
  if (isAdmin) acceptDrops(session.signal);
  await showView();
}

function showSignIn() {
  const token = h("input", { type: "password", id: "token", required: true, autocomplete: "current-password" });
  const signIn = async () => {
    await call("POST", "session", { headers: { Authorization: `Bearer ${token.value.trim()}` } }).catch((error) => {
      throw error.status === 401 ? new Error("That token is not valid.") : error;
    });
    await start();
  };
  const hint = h("p.muted", {}, "Use the read token to look, or the admin token to also give feedback and change settings.");
  const parts = [h("h1", {}, "Sign in"), hint, h("label", { for: "token" }, "Token"), token, h("button.primary", {}, "Sign in")];
  fill(byId("view"), h("form.card.stack.narrow", { onsubmit: attempt(signIn) }, parts));
  token.focus();
}

async function showView() {
  if (!session) return;
  const place = route();
  if (place.incident && !place.stream) {
    try {
      return location.replace(incidentHref((await get(`incidents/${encodeURIComponent(place.incident)}`)).first));
    } catch (error) {
      notify(error.message, { failed: true });
    }
  }
  const identity = place.stream ? `stream ${place.stream}` : place.view === "incidents" ? "incidents" : "streams";
  for (const name of ["streams", "incidents"]) byId(`to-${name}`).ariaCurrent = identity === name ? "page" : null;
  document.title = place.stream ? `${place.stream} · streamdetect` : "streamdetect";
  if (shown?.identity === identity) return shown.update?.();
  const isFirst = !shown;
  shown?.controller.abort();
  const controller = new AbortController();
  const view = place.stream ? streamView : identity === "incidents" ? incidentsView : overview;
  shown = { identity, controller, update: view(byId("view"), { signal: controller.signal, isAdmin }) };
  if (!isFirst) byId("view").focus({ preventScroll: true }), scrollTo(0, 0);
}

function showConnection(isUp) {
  byId("connection").className = `small ${isUp ? "up" : "down"}`;
  fill(byId("connection"), isUp ? "Live" : "Reconnecting…");
}

function setTheme(theme) {
  if (theme) document.documentElement.dataset.theme = localStorage.theme = theme;
  dispatchEvent(new Event("themechange"));
}

setTheme(localStorage.theme);
byId("theme").onclick = () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  setTheme((localStorage.theme ?? system) === "dark" ? "light" : "dark");
};
byId("sign-out").onclick = attempt(() => call("DELETE", "session").then(start));
addEventListener("signedout", () => session && start());
addEventListener("hashchange", showView);
addEventListener("alert", ({ detail: alert }) => {
  if (alert.state !== "open" || alert.backfill) return;
  notify(h("a", { href: incidentHref(alert) }, h("b", {}, [alert.stream, alert.key].filter(Boolean).join(" · ")), alert.message));
});
start();
