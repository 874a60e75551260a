// Each operation's time, split into waiting and running, with the critical path marked.

import { h } from "../base/dom.js";
import { duration } from "../base/format.js";
import { empty, filter, mark, scroller } from "../base/parts.js";
import { route, setQuery } from "../base/route.js";
import { criticalPath, remembered } from "./model.js";

const ROW = 30;
const ROWS_DRAWN = 50;
const TICKS = [0, 0.25, 0.5, 0.75];

export function timelineView() {
  const view = { top: 0 };
  const pathOf = remembered((tree) => criticalPath(tree.top));
  const rowsOf = remembered((tree, search, isCriticalOnly) => {
    const matches = (node) => node.name.toLowerCase().includes(search) || node.state === search;
    return flatten(tree.top, 0).filter(({ node }) => matches(node) && (!isCriticalOnly || pathOf(tree).has(node)));
  });
  return (tree, selected, progress) => {
    const { find = "", critical } = route().query;
    const rows = rowsOf(tree, find.toLowerCase(), Boolean(critical));
    const span = spanOf(progress);
    const first = Math.max(0, Math.floor(view.top / ROW) - 10);
    const drawRow = (row, index) => line(row, (first + index) * ROW, span, pathOf(tree).has(row.node), selected);
    const onchange = (event) => setQuery({ critical: event.target.checked ? "1" : "" });
    return h(
      ".timeline",
      h(
        ".toolbar",
        h(
          ".filters",
          filter("find", "Name or state"),
          h(
            "label.check",
            h("input", { type: "checkbox", checked: Boolean(critical), onchange }),
            "Critical path only",
          ),
        ),
        legend(pathOf(tree), span),
      ),
      h(
        ".axis",
        h("span"),
        h(
          ".track",
          TICKS.map((at) => h("span", { style: { left: `${100 * at}%` } }, duration(at * span.ms))),
        ),
      ),
      !rows.length && empty("No operation matches", "Type part of a name, or a state such as failed."),
      scroller(
        ".rows",
        view,
        {},
        h("div", { style: { height: rows.length * ROW } }, rows.slice(first, first + ROWS_DRAWN).map(drawRow)),
      ),
    );
  };
}

function flatten(nodes, depth) {
  return nodes.flatMap((node) => [{ node, depth }, ...flatten(node.children, depth + 1)]);
}

/** Of the latest run. */
function spanOf({ run, addedTime, startedTime, updatedTime, completedTime }) {
  const start = run > 1 ? (startedTime ?? updatedTime) : addedTime;
  const end = completedTime ?? Date.now();
  return { start, end, ms: Math.max(1, end - start) };
}

/** Gives `[tone, from, to]` for each stretch. Whatever lies between attempts is waiting. */
function stretches({ operation, state }, span) {
  if (state === "idle" || !operation.readyTime || operation.completedTime < span.start) return [];
  const end = operation.completedTime ?? span.end;
  const ran = (operation.attempts ?? [])
    .filter((each) => each.startedTime >= span.start)
    .map((each) => [each.end === "cancelled" ? "cancelled" : "failed", each.startedTime, each.endedTime]);
  const lastEnd = ran.at(-1)?.[2] ?? 0;
  if (operation.startedTime && state !== "waiting" && (lastEnd < end || !ran.length))
    ran.push([state, Math.max(operation.startedTime, lastEnd), end]);
  let reached = Math.max(operation.readyTime, span.start);
  return [...ran, ["", end, end]].flatMap(([tone, from, to]) => {
    const wait = from > reached ? [["waiting", reached, from]] : [];
    const stretch = tone ? [[tone, Math.max(from, span.start), to]] : [];
    reached = to;
    return [...wait, ...stretch];
  });
}

function totals(some) {
  const sum = (isWait) =>
    some.reduce((ms, [tone, from, to]) => ms + ((tone === "waiting") === isWait ? to - from : 0), 0);
  return { waited: sum(true), ran: sum(false) };
}

function legend(path, span) {
  const { waited, ran } = totals([...path].flatMap((node) => (node.children.length ? [] : stretches(node, span))));
  return h(
    "p.legend",
    h("span", h("i.critical-key"), "Critical path:"),
    h("span", h("i.stretch", { "data-tone": "waiting" }), `${duration(waited)} waiting`),
    h("span", h("i.stretch", { "data-tone": "succeeded" }), `${duration(ran)} running`),
  );
}

function line({ node, depth }, top, span, isCritical, selected) {
  const percent = (ms) => `${(100 * ms) / span.ms}%`;
  const all = stretches(node, span);
  const { waited, ran } = totals(all);
  const bar = ([tone, from, to]) =>
    h("i.stretch", {
      "data-tone": tone,
      title: `${tone === "waiting" ? "Waited" : "Ran"} ${duration(to - from)}`,
      style: { left: percent(from - span.start), width: percent(to - from) },
    });
  const note = node.operation?.completedTime < span.start ? "reused" : "";
  return h(
    "button.line",
    {
      key: node.name,
      class: [isCritical && "is-critical", node.children.length && "is-parent"].filter(Boolean).join(" "),
      "aria-pressed": node.name === selected,
      "data-stop": true,
      title: isCritical ? `${node.name}, on the critical path` : node.name,
      style: { top },
      onclick: () => setQuery({ operation: node.name }),
    },
    h("span.label", { style: { "padding-left": 14 * depth } }, mark(node.state), h("span", node.label)),
    h("span.track", all.map(bar)),
    h("span.muted", all.length ? duration(waited + ran) : note),
  );
}
