// The REST API. The token travels only in a header, which another site cannot make the browser send.

import { feed } from "./screen.js";

export const TOKEN = "shoal.token";
export const HOLD_SECONDS = 25;

export const session = {
  /** What /whoami said, once it has. */
  identity: undefined,
  /** Why the user was signed out. */
  notice: "",
  get token() {
    return localStorage.getItem(TOKEN);
  },
  get mayWrite() {
    return !this.identity.readOnly;
  },
  /** For examples. */
  get customerId() {
    return this.identity.customerIds.find((each) => each !== "*") ?? "acme";
  },
  async signIn(token) {
    [this.identity] = (await request("GET", "whoami", { token })).all;
    localStorage.setItem(TOKEN, token);
  },
  signOut(notice = "") {
    localStorage.removeItem(TOKEN);
    sessionStorage.clear(); // a draft may hold secrets
    Object.assign(this, { identity: undefined, notice });
  },
};

class Refusal extends Error {
  constructor(status, message, problems = []) {
    super(message);
    Object.assign(this, { status, problems, isPassing: status === 0 || status >= 500 });
  }
}

/** A template tag that encodes what is put in: path`agenda/${id}/cancel`. */
export function path(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/** Leaves out what is empty, and repeats a name for each member of a list. */
export function withQuery(address, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value].flat().map((each) => [name, each ?? ""]));
  const text = new URLSearchParams(pairs.filter(([, value]) => value !== "")).toString();
  return text ? `${address}?${text}` : address;
}

/** Gives the envelope. `body` is JSON text, so that users' numbers arrive as they wrote them. */
export async function request(method, address, { query, body, signal, token = session.token } = {}) {
  const headers = { Authorization: `Bearer ${token}` };
  let reply, text;
  try {
    reply = await fetch(withQuery(address, query), { method, headers, body, signal, credentials: "omit" });
    text = await reply.text();
  } catch {
    throw new Refusal(0, "The API cannot be reached");
  }
  if (!reply.headers.get("content-type")?.includes("json")) {
    throw new Refusal(reply.ok ? 502 : reply.status, `Something other than the API answered, with ${reply.status}`);
  }
  const envelope = JSON.parse(text);
  if (reply.ok) return Object.assign(envelope, { text });
  const { description, problems } = envelope.errorResponse;
  if (reply.status === 401 && token === session.token) session.signOut(description);
  throw new Refusal(reply.status, description, problems);
}

export const get = (address, query, signal) => request("GET", address, { query, signal });
export const post = (address, body, query) => request("POST", address, { body, query });

/** A feed of one address, asked about once a second. */
export function polled(address, query, options) {
  return feed(address, withQuery(address, query), (signal) => get(address, query, signal), { keep: true, ...options });
}

export const ONCE = { restMs: () => Infinity };
