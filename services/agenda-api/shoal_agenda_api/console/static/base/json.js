// JSON as text. It is never parsed here, since that would round long numbers.

import { h } from "./dom.js";
import { number } from "./format.js";

const TOKENS = /"[^"\\\n]*(?:\\.[^"\\\n]*)*"?|[{[]\s*[}\]]|[{}[\],:]|[^\s{}[\],:"]+/g;
const LONGEST_SHOWN = 50_000;

function indented(text) {
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.max(0, depth))}`;
  const spaced = (token) => {
    if (token === "{" || token === "[") return (depth++, token + newLine());
    if (token === "}" || token === "]") return (depth--, newLine() + token);
    return token === "," ? token + newLine() : token === ":" ? ": " : token;
  };
  return (text.match(TOKENS) ?? []).map(spaced).join("");
}

export function coloured(text) {
  const parts = [];
  let end = 0;
  for (const { 0: token, index } of text.matchAll(TOKENS)) {
    if (/^[{}[\],:]/.test(token)) continue;
    const kind = token[0] !== '"' ? "literal" : text[index + token.length] === ":" ? "key" : "string";
    parts.push(text.slice(end, index), h("span", { class: `json-${kind}` }, token));
    end = index + token.length;
  }
  return [...parts, text.slice(end)];
}

export function jsonBlock(text) {
  const rest = text.length - LONGEST_SHOWN;
  const note = rest > 0 && h("span.muted", `\n… and ${number(rest)} more characters, which the API has`);
  return h("pre.code.block", { tabindex: 0 }, coloured(indented(text.slice(0, LONGEST_SHOWN))), note);
}

/** Maps the path of each value, written as the API writes it, to where it starts and ends. */
export function places(text) {
  const found = new Map();
  const open = [];
  let path = "$";
  for (const { 0: token, index } of text.matchAll(TOKENS)) {
    const inside = open.at(-1);
    if (token === "}" || token === "]") {
      if (inside) open.pop().place.end = index + 1;
    } else if (token === ",") {
      if (inside) path = inside.isList ? `${inside.path}[${++inside.index}]` : undefined;
    } else if (token !== ":" && path === undefined) {
      const key = token.slice(1, -1);
      path = inside.path + (/^[A-Za-z_]\w*$/.test(key) ? `.${key}` : `['${key}']`);
    } else if (token !== ":") {
      const place = { start: index, end: index + token.length };
      found.set(path, place);
      if (token === "{" || token === "[") {
        open.push({ path, place, isList: token === "[", index: 0 });
        path = token === "[" ? `${path}[0]` : undefined;
      }
    }
  }
  return found;
}

/** The text of one value, without those of its members that `omitted` names. */
function excerpt(text, path, omitted = []) {
  const members = [...places(text)].flatMap(([each, { start, end }]) => {
    const [, plain, quoted] =
      (each.startsWith(path) && each.slice(path.length).match(/^\.(\w+)$|^\['([^']*)'\]$/)) || [];
    const key = plain ?? quoted;
    return key === undefined || omitted.includes(key) ? [] : [`"${key}":${text.slice(start, end)}`];
  });
  return `{${members.join(",")}}`;
}

/** The one entry of an envelope, as its author would have written it. */
export function authored(envelope, alsoOmitted = []) {
  const owned = ["addedTime", "updatedTime", "progressId", "agendaInsight", "cid"];
  return indented(excerpt(envelope.text, "$.all[0]", [...owned, ...alsoOmitted]));
}
