// A view is described in full by its address, so that it can be pasted into a chat.

import { search } from "./api.js";

export function route() {
  const given = new URLSearchParams(location.hash.slice(1));
  return { ...Object.fromEntries(given), field: given.getAll("field") };
}

export const href = (parameters) => `#${search(parameters)}`;

export function go(parameters) {
  location.hash = href(parameters);
}

export const incidentHref = ({ stream, incident }) => href({ stream, incident });
