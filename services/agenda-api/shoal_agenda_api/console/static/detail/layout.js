// Where the boxes of a graph go: in columns from left to right, with each open box holding a layout of its own.

import { countsOf } from "./model.js";

const NODE = { width: 172, height: 58 };
const GAP = { x: 40, y: 14 };
const OPEN_FACE = 40;
const PADDING = 12;
const CELL = 20;
const MOST_CELLS = 600;
const MOST_GROUPS = 20;
/** More siblings than this, of one type and between the same neighbours, are drawn as one. */
const CROWD = 12;
/** Above this, edges are drawn straight and all: tidying them takes quadratic time. */
const MOST_TIDIED = 200;
const URGENCY = ["failed", "running", "waiting", "idle", "cancelled", "succeeded", "skipped"];

/** Gives `{width, height, boxes, edges}`. A box has `{node, x, y, width, height}` and, if open, `inside` or `cells`. */
export function layOut(siblings, isOpen) {
  const boxes = foldCrowds(siblings).map((node) => ({
    node,
    from: new Set(),
    to: [],
    column: 0,
    ...sized(node, isOpen),
  }));
  const boxOf = new Map(
    boxes.flatMap((box) => (box.node.kind === "crowd" ? box.node.children : [box.node]).map((node) => [node, box])),
  );
  for (const box of boxes) {
    box.from = new Set(box.node.needs.map((node) => boxOf.get(node)));
    for (const need of box.from) need.to.push(box);
  }
  const ordered = inOrder(boxes);
  const lanes = boxes.length <= MOST_TIDIED ? tidy(ordered) : [];
  const size = place([...ordered, ...lanes]);
  const edges = [...ordered, ...lanes].flatMap((to) => [...to.from].map((from) => ({ from, to })));
  return { ...size, boxes: ordered, edges };
}

function foldCrowds(nodes) {
  const dependents = new Map(nodes.map((node) => [node, []]));
  for (const node of nodes) for (const need of node.needs) dependents.get(need).push(node.name);
  const likeness = (node) => JSON.stringify([node.type, node.needs.map((need) => need.name), dependents.get(node)]);
  const alike = Map.groupBy(nodes, likeness);
  return [...alike.values()].flatMap((children) => {
    if (children.length <= CROWD) return children;
    const [{ name, type, needs }] = children;
    const counts = countsOf(children);
    return {
      name: `${name}…`,
      label: `${name} …`,
      type,
      needs,
      kind: "crowd",
      children,
      state: URGENCY.find((state) => counts[state]),
    };
  });
}

function sized(node, isOpen) {
  if (!node.children.length || !isOpen(node)) return NODE;
  const around = ({ width, height }) => ({
    width: Math.max(NODE.width, width + 2 * PADDING),
    height: OPEN_FACE + height + PADDING,
  });
  if (node.kind === "group") {
    const inside = layOut(node.children, isOpen);
    return { ...around(inside), inside };
  }
  if (node.kind === "each" && node.type === "group") {
    const boxes = mostUrgent(node.children, MOST_GROUPS).map((each) => ({
      node: each,
      from: [],
      column: 0,
      ...sized(each, isOpen),
    }));
    const inside = { ...place(boxes), boxes, edges: [] };
    return { ...around(inside), inside, omitted: node.children.length - boxes.length };
  }
  const cells = mostUrgent(node.children, MOST_CELLS);
  const across = Math.max(11, Math.ceil(Math.sqrt(2.5 * cells.length)));
  const grid = { width: across * CELL, height: Math.ceil(cells.length / across) * CELL };
  return { ...around(grid), cells, omitted: node.children.length - cells.length };
}

function mostUrgent(nodes, most) {
  if (nodes.length <= most) return nodes;
  const byState = Map.groupBy(nodes, (node) => node.state);
  return URGENCY.flatMap((state) => byState.get(state)?.slice(0, most) ?? []).slice(0, most);
}

/** Each after all that it needs, and one column past the furthest of them. */
function inOrder(boxes) {
  const unmet = new Map(boxes.map((box) => [box, box.from.size]));
  const ordered = boxes.filter((box) => !box.from.size);
  for (const box of ordered) {
    for (const next of box.to) {
      next.column = Math.max(next.column, box.column + 1);
      if (unmet.set(next, unmet.get(next) - 1).get(next) === 0) ordered.push(next);
    }
  }
  return ordered;
}

/** Drops edges that others imply, and gives each long one a lane through the columns that it crosses. */
function tidy(ordered) {
  const ancestors = new Map();
  const lanes = [];
  const laneOut = (from, column) => {
    if (from.column === column) return from;
    if (!from.lane) lanes.push((from.lane = { from: [from], column: from.column + 1, width: 0, height: 6 }));
    return laneOut(from.lane, column);
  };
  for (const box of ordered) {
    const implied = new Set([...box.from].flatMap((need) => [...ancestors.get(need)]));
    ancestors.set(box, new Set([...implied, ...box.from]));
    box.from = [...box.from].filter((need) => !implied.has(need)).map((need) => laneOut(need, box.column - 1));
  }
  return lanes;
}

function place(boxes) {
  const columns = [...Map.groupBy(boxes, (box) => box.column)].sort(([a], [b]) => a - b).map(([, column]) => column);
  const heightOf = (column) => column.reduce((sum, box) => sum + box.height + GAP.y, -GAP.y);
  const height = columns.reduce((most, column) => Math.max(most, heightOf(column)), 0);
  let x = 0;
  for (const column of columns) {
    for (const box of column)
      box.pull = [...box.from].reduce((sum, need, _, all) => sum + (need.y + need.height / 2) / all.length, 0);
    const width = column.reduce((most, box) => Math.max(most, box.width), 0);
    let y = (height - heightOf(column)) / 2;
    for (const box of column.sort((a, b) => a.pull - b.pull)) {
      Object.assign(box, { x, y, width });
      y += box.height + GAP.y;
    }
    x += width + GAP.x;
  }
  return { width: Math.max(0, x - GAP.x), height };
}
