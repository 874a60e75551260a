// All that chooses what is shown is in the address, after the #, so that any view can be shared as a link.

import { withQuery } from "./api.js";
import { redraw } from "./screen.js";

export function route() {
  const [, page = "", id = "", search = ""] = location.hash.match(/^#\/([^/?]*)\/?([^?]*)\??(.*)/) ?? [];
  const params = new URLSearchParams(search);
  return { page: page || "agendas", id: decoded(id), query: Object.fromEntries(params), params };
}

export function link(page, id, query) {
  return withQuery(`#/${page}${id ? `/${encodeURIComponent(id)}` : ""}`, query);
}

/** This page with some of its query changed. Any change goes back to the first page of a list. */
export function linkHere(changes) {
  const { page, id, params } = route();
  const query = Object.fromEntries([...params.keys()].map((name) => [name, params.getAll(name)]));
  return link(page, id, { ...query, cursor: "", ...changes });
}

/** Without adding to the history. */
export function setQuery(changes) {
  history.replaceState(null, "", linkHere(changes));
  redraw();
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // a link that was cut short
  }
}
