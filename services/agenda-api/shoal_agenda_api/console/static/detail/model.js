// One agenda's operations, kept up to date, and joined with its graph into a tree.

import { HOLD_SECONDS, get, path } from "../base/api.js";
import { feed } from "../base/screen.js";

const TOP = -1;
const PAGE = 1000;
const OPERATIONS_DRAWN_IN_A_MS = 200;
const NO_PLAN = { needs: [], members: [] };

export function hasEnded(progress) {
  return progress.processingState === "COMPLETE";
}

/** Each step triples what has been read, so a large agenda shows at once and is laid out only a few times. */
export function watchOperations(id) {
  const step = async (signal, previous) => {
    const enough = 3 * (previous?.byName.size ?? 0);
    let read = await readPage(id, signal, previous);
    while (read.cursor && read.byName.size < enough) read = await readPage(id, signal, read);
    return read;
  };
  const restMs = ({ cursor, byName }) => (cursor ? 0 : 50 + byName.size / OPERATIONS_DRAWN_IN_A_MS);
  return feed("operations", id, step, { restMs });
}

async function readPage(id, signal, previous = { since: 0, byName: new Map() }) {
  const { since, cursor, byName } = previous;
  const query = { since, cursor, limit: PAGE, wait: since && !cursor ? HOLD_SECONDS : undefined };
  const { all, next, progress, stale } = await get(path`progress/agenda/${id}/operations`, query, signal);
  // A rerun can remove operations.
  if (previous.progress && progress.run !== previous.progress.run) return readPage(id, signal);
  for (const operation of all) byName.set(operation.operation, operation);
  const version = cursor ? previous.version : progress.version;
  return { progress, byName, stale, version, cursor: next, since: next ? since : version };
}

/**
 * Nodes are `{name, label, type, kind, state, operation, needs, children}`. A node's kind is "task", "group" or "each",
 * and it needs only siblings. One that waits merely for its inputs has the state "idle".
 */
export function treeOf(plans, byName = new Map()) {
  const families = Map.groupBy(byName.values(), (operation) => operation.parent ?? TOP);
  const membersOf = (number) => (families.get(number) ?? []).sort((a, b) => a.number - b.number);
  const nodes = new Map();

  function scope(members, prefix, parentNumber) {
    const planned = new Set(members.map((plan) => prefix + plan.name));
    const generated = membersOf(parentNumber).filter((each) => !planned.has(each.operation));
    const all = [
      ...members,
      ...generated.map((each) => ({ ...NO_PLAN, name: each.operation.slice(prefix.length), type: each.type })),
    ];
    const made = new Map(all.map((plan) => [plan.name, node(plan, prefix + plan.name, plan.name)]));
    for (const plan of all) made.get(plan.name).needs = plan.needs.flatMap((name) => made.get(name) ?? []);
    return [...made.values()];
  }

  function node(plan, name, label) {
    const operation = byName.get(name);
    const made = {
      name,
      label,
      type: plan.type,
      kind: "task",
      state: stateOf(operation),
      operation,
      needs: [],
      children: [],
    };
    nodes.set(name, made);
    if (operation?.items !== undefined || operation?.params?.forEach !== undefined) {
      const item = (each) => node(plan, each.operation, label + each.operation.slice(name.length));
      return Object.assign(made, { kind: "each", children: membersOf(operation.number).map(item) });
    }
    if (plan.type === "group")
      Object.assign(made, { kind: "group", children: scope(plan.members, `${name}/`, operation?.number) });
    return made;
  }

  return { top: scope(plans, "", TOP), nodes };
}

function stateOf(operation) {
  return !operation || (operation.state === "waiting" && !isHeldUp(operation)) ? "idle" : operation.state;
}

/** It has its inputs, and could run but for the reason that it gives. */
export function isHeldUp({ state, readyTime, reason }) {
  return state === "waiting" && Boolean(readyTime && reason) && !reason.startsWith("not run");
}

export function countsOf(nodes) {
  const counts = {};
  for (const { state } of nodes) counts[state] = (counts[state] ?? 0) + 1;
  return counts;
}

export function elapsedMs({ readyTime, startedTime, completedTime }) {
  return (completedTime ?? Date.now()) - (startedTime ?? readyTime ?? completedTime);
}

/** From the node that ended last, back through whatever each one waited longest for, and down into each. */
export function criticalPath(nodes, found = new Set()) {
  const endOf = ({ state, operation }) => (state === "idle" ? 0 : (operation.completedTime ?? Infinity));
  const needed = new Set(nodes.flatMap((node) => (endOf(node) ? node.needs : [])));
  const latest = (some) =>
    some.reduce((last, each) => (endOf(each) > (last ? endOf(last) : 0) ? each : last), undefined);
  for (let node = latest(nodes.filter((each) => !needed.has(each))); node; node = latest(node.needs)) {
    criticalPath(node.children, found.add(node));
  }
  return found;
}

/** Keeps the last result for as long as the arguments stay the same. */
export function remembered(compute) {
  let last;
  return (...given) => {
    if (!last?.given.every((each, index) => each === given[index])) last = { given, result: compute(...given) };
    return last.result;
  };
}
