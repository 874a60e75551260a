// Drawing a graph. Of a large one, only what is near the screen is drawn.

import { h } from "../base/dom.js";
import { duration, number } from "../base/format.js";
import { icon } from "../base/icons.js";
import { mark, meter, scroller } from "../base/parts.js";
import { route, setQuery } from "../base/route.js";
import { layOut } from "./layout.js";
import { countsOf, elapsedMs, remembered } from "./model.js";

const MARGIN = 24;
const SMALLEST_SCALE = 0.75;
const NEAR = 1200;

/** Gives a function that draws a tree. Groups start open and the rest closed; the address lists the exceptions. */
export function graphView({ isPreview = false } = {}) {
  const view = { left: 0, top: 0, width: 0 };
  const layoutOf = remembered((tree, flippedJson) => {
    const flipped = new Set(JSON.parse(flippedJson));
    return layOut(tree.top, (node) => (node.kind === "group") !== flipped.has(node.name));
  });
  return (tree, selected) => {
    const layout = layoutOf(tree, JSON.stringify(route().params.getAll("toggle")));
    const scale = Math.max(SMALLEST_SCALE, Math.min(1, (view.width - 2 * MARGIN) / layout.width));
    const isNear = ({ x, y, width, height }) =>
      (x + width) * scale > view.left - NEAR &&
      x * scale < view.left + view.width + NEAR &&
      (y + height) * scale > view.top - NEAR &&
      y * scale < view.top + 2 * NEAR;
    const near = { ...layout, boxes: layout.boxes.filter(isNear), edges: layout.edges.filter(({ to }) => isNear(to)) };
    const style = { width: layout.width * scale, height: layout.height * scale, "--scale": String(scale) };
    return scroller(
      ".graph",
      view,
      { role: "group", "aria-label": "Graph" },
      h(".canvas", { style }, scope(near, { selected, isPreview })),
    );
  };
}

function scope({ width, height, boxes, edges }, options) {
  const paths = Map.groupBy(edges, ({ to }) => (to.node?.state === "running" ? "live" : "plain"));
  const lines = [...paths].map(([kind, some]) => h("path", { class: kind, d: some.map(curve).join("") }));
  return h(
    ".scope",
    { style: { width, height } },
    h("svg.edges", { "aria-hidden": true }, lines),
    boxes.map((box) => drawBox(box, options)),
  );
}

function curve({ from, to }) {
  const [x1, y1, x2, y2] = [from.x + from.width, from.y + from.height / 2, to.x, to.y + to.height / 2];
  const end = to.node ? "m-5-4l4 4-4 4" : `h${to.width}`;
  return `M${x1} ${y1}C${(x1 + x2) / 2} ${y1} ${(x1 + x2) / 2 - 4} ${y2} ${x2 - 4} ${y2}h4${end}`;
}

function drawBox({ node, x, y, width, height, inside, cells, omitted }, options) {
  const { name, label, state, kind, children, operation } = node;
  const isOpen = Boolean(inside || cells);
  const toggle = () => {
    const flipped = route().params.getAll("toggle");
    setQuery({ toggle: flipped.includes(name) ? flipped.filter((each) => each !== name) : [...flipped, name] });
  };
  const select = (chosen) => setQuery({ operation: chosen === options.selected ? "" : chosen });
  const cell = (each) =>
    h("button.cell", {
      key: each.name,
      title: `${each.name}: ${each.state}`,
      "data-tone": each.state,
      "aria-pressed": each.name === options.selected,
      onclick: () => select(each.name),
    });
  const isMany = kind === "each" || kind === "crowd";
  const counts = countsOf(children);
  return h(
    ".node",
    {
      key: name,
      class: [isOpen && "is-open", isMany && "is-many", name === options.selected && "is-selected"]
        .filter(Boolean)
        .join(" "),
      "data-tone": state,
      "data-name": name,
      style: { left: x, top: y, width, height },
    },
    h(
      ".face",
      h(
        "button.pick",
        {
          title: name,
          "data-stop": true,
          disabled: options.isPreview,
          onclick: kind === "crowd" ? toggle : () => select(name),
        },
        mark(state),
        h("strong", label),
        h("span.muted", caption(node, counts, omitted)),
      ),
      children.length > 0 &&
        h("button.tool", { "aria-label": `Open ${name}`, "aria-expanded": isOpen, onclick: toggle }, icon("chevron")),
      isMany && !isOpen && children.length > 0 && meter(counts, operation?.items ?? children.length),
      !children.length &&
        state === "running" &&
        operation.percentComplete > 0 &&
        meter({ running: operation.percentComplete }, 100),
    ),
    inside && scope(inside, options),
    cells && h(".cells", cells.map(cell)),
  );
}

function caption({ label, kind, type, state, operation, children }, counts, omitted) {
  if (kind === "each" || kind === "crowd") {
    const total = operation ? operation.items : children.length;
    if (total === undefined) return `for each · ${type}`;
    const done = operation?.itemsDone ?? (counts.succeeded ?? 0) + (counts.skipped ?? 0);
    const failed = counts.failed ? ` · ${number(counts.failed)} failed` : "";
    return `${number(done)} of ${number(total)} done${failed}${omitted ? ` · the timeline has the ${number(omitted)} not shown` : ""}`;
  }
  const what = type !== label && kind !== "group" && type;
  if (state === "idle") return what || "not started";
  if (state === "waiting") return `waiting · ${duration(elapsedMs(operation))}`;
  const how = operation.cached ? "cached" : state === "skipped" ? state : duration(elapsedMs(operation));
  return what ? `${what} · ${how}` : how;
}
