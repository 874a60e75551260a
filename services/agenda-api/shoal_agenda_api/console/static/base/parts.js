// The small pieces that every page is made of.

import { h } from "./dom.js";
import { moment, number, relative, sentence } from "./format.js";
import { icon } from "./icons.js";
import { link, linkHere, route, setQuery } from "./route.js";
import { redraw } from "./screen.js";

/** The states that have a look of their own, in the order of a meter. */
const TONES = ["succeeded", "skipped", "failed", "cancelled", "running", "paused", "waiting", "idle"];
const LOOKS_LIKE = {
  succeeded: ["delivered", "ready", "alive", "active"],
  failed: ["lost", "timed out", "silent", "dead", "missing", "unserved"],
  waiting: ["pending", "starting", "restarting", "not ready", "busy"],
  cancelled: ["stopped"],
};

function toneOf(state) {
  return TONES.find((tone) => tone === state || LOOKS_LIKE[tone]?.includes(state)) ?? "idle";
}

export function badge(state, text = state) {
  return h("span.badge", { "data-tone": toneOf(state) }, icon(toneOf(state)), sentence(text));
}

export function mark(state) {
  return h("span.mark", { "data-tone": toneOf(state), role: "img", "aria-label": state }, icon(toneOf(state)));
}

/** `counts` is by tone. What they leave of `total` stays empty. */
export function meter(counts, total, label) {
  const tones = TONES.filter((tone) => counts[tone] && tone !== "idle");
  const part = (tone) => h("i", { key: tone, "data-tone": tone, style: { width: `${(100 * counts[tone]) / total}%` } });
  return h("span.meter", { role: "img", "aria-label": label, "aria-hidden": !label, title: label }, tones.map(part));
}

/** What has ended, by state, and then how far the rest has come. */
export function progressMeter({ counts: { waiting = 0, running = 0, ...ended }, percentComplete }) {
  const done = Object.values(ended).reduce((sum, count) => sum + count, 0);
  const total = done + waiting + running;
  const begun = running && Math.max(0, (total * percentComplete) / 100 - done);
  return meter({ ...ended, running: begun }, total, `${number(done)} of ${number(total)} ended`);
}

export function when(time) {
  return time ? h("time", { title: moment(time) }, relative(time)) : "";
}

export function button(text, onclick, props) {
  return h("button.button", { type: "button", onclick, ...props }, text);
}

export function heading(title, about, ...actions) {
  return h("header.heading", h("div", h("h1", title), h("p.muted", about)), h(".actions", actions));
}

/** Of one thing in a list: the way back to the list, its name and its state. */
export function headingOf(page, title, state, ...actions) {
  const back = h("a.muted", { href: link(page) }, sentence(page));
  return h("header.heading", h("div", back, h(".titled", h("h1", title), badge(state))), h(".actions", actions));
}

export function section(title, ...content) {
  return h("section.section", { key: title, "aria-label": title }, h("h2", title), content);
}

export function callout(tone, text, ...actions) {
  return h(".callout", { "data-tone": tone }, icon(tone), h("p", text), h(".actions", actions));
}

export function empty(title, advice, ...more) {
  return h(".empty", h("strong", title), h("p.muted", advice), more);
}

export function tags(names) {
  return h(
    "span.tags",
    names.map((name) => h("code.tag", name)),
  );
}

export function stacked(first, second) {
  return h(".stacked", h(".first", first), second && h(".muted", second));
}

/** `pairs` maps a name to a value. Those without one are left out. */
export function facts(pairs) {
  const given = Object.entries(pairs).filter(([, value]) => value);
  return h(
    "dl.facts",
    given.map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))),
  );
}

/** Draws a feed's value once there is one, and otherwise why there is none. */
export function loaded({ value, error }, draw) {
  if (value && (!error || error.isPassing)) return draw(value);
  if (!error) return h(".loading", { role: "status" }, mark("running"), "Loading");
  const advice = error.isPassing
    ? "Trying again."
    : error.status === 404 && "It may have been deleted, have expired, or be another customer's.";
  const way = !error.isPassing && h("a.button", { href: link("agendas") }, "Go to the agendas");
  return h("div", { role: "alert" }, empty(sentence(error.message), advice, way));
}

/** The column that most tables have. */
export const CUSTOMER = ["Customer", (each) => each.customerId, "extra short"];

/** Each column is `[title, row => cell, class]`. The classes are `wide`, `number` and `extra`, which a phone omits. */
export function table(rows, columns, keyOf = (row) => `${row.customerId} ${row.id}`) {
  const shown = columns.filter(Boolean);
  const cells = (row) => shown.map(([, cell, kind]) => h("td", { class: kind }, cell(row)));
  return h(
    ".card.scrolls",
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          shown.map(([title, , kind]) => h("th", { class: kind }, title)),
        ),
      ),
      h(
        "tbody",
        rows.map((row) => h("tr", { key: keyOf(row) }, cells(row))),
      ),
    ),
  );
}

/** A feed of one page of a list, as a table with links to the other pages. */
export function listing(list, columns, ifEmpty, cursorName = "cursor") {
  return loaded(list, ({ all, next }) => [all.length ? table(all, columns) : ifEmpty, pager(next, cursorName)]);
}

export function pager(next, cursorName = "cursor") {
  const newest = route().query[cursorName] && h("a.button", { href: linkHere({ [cursorName]: "" }) }, "Newest");
  const older = next && h("a.button", { href: linkHere({ [cursorName]: next }) }, "Older");
  return (newest || older) && h("nav.pager", { "aria-label": "Pages" }, newest, older);
}

/** Links that set one name in the query. Each choice is `[value, text, count]`. */
export function tabs(name, choices) {
  const chosen = route().query[name] ?? "";
  const tab = ([value, text, count]) =>
    h(
      "a.tab",
      { href: linkHere({ [name]: value }), "aria-current": value === chosen, "data-tone": count > 0 && toneOf(value) },
      text,
      count !== undefined && h("span.count", number(count)),
    );
  return h("nav.tabs", { "aria-label": sentence(name) }, choices.map(tab));
}

export function filter(name, label, props) {
  const oninput = (event) => setQuery({ [name]: event.target.value });
  const value = route().query[name] ?? "";
  return h("input.field", { type: "search", name, placeholder: label, "aria-label": label, value, oninput, ...props });
}

/** Notes in `view` what part of its content is on the screen, so that only that need be drawn. */
export function scroller(selector, view, props, ...content) {
  const measure = (element) => {
    const { scrollLeft: left, scrollTop: top, clientWidth: width } = element;
    if (left === view.left && top === view.top && width === view.width) return;
    Object.assign(view, { left, top, width });
    redraw();
  };
  return h(selector, { ...props, after: measure, onscroll: (event) => measure(event.target) }, content);
}
