// Whatever does the work.

import { polled, session } from "../base/api.js";
import { h } from "../base/dom.js";
import { number } from "../base/format.js";
import {
  CUSTOMER,
  badge,
  empty,
  heading,
  listing,
  loaded,
  meter,
  section,
  stacked,
  table,
  tags,
  when,
} from "../base/parts.js";
import { detailsOf, replicas } from "./health.js";

const SERVES = ["Serves", (runner) => tags(runner.types), "wide wraps"];
const LOAD = [
  "In use",
  ({ active, window }) =>
    h(".now", meter({ running: active }, Math.max(active, window)), `${number(active)} of ${number(window)}`),
];

export function workersPage({ agents, components }) {
  return [
    heading("Workers", "The pools and warm workers that run operations, and the agents that feed streams."),
    session.identity.operator &&
      loaded(replicas(), (status) => [section("Warm workers", workers(status)), section("Pools", pools(status))]),
    section(
      "Agents",
      listing(
        polled("hatchery/agents", { cursor: agents }),
        [
          ["Agent", (agent) => stacked(h("strong", agent.id), agent.componentType), "name"],
          ["State", (agent) => badge(agent.state)],
          ["Why", (agent) => h("span.why", { title: agent.reason }, agent.reason), "wide extra"],
          ["Component", (agent) => agent.componentId, "extra short"],
          CUSTOMER,
          ["Restarts", (agent) => number(agent.restarts), "number extra"],
          ["Since", (agent) => when(agent.sinceMs), "number extra"],
        ],
        empty("No agents", "An agent is a long-lived producer that the hatchery keeps running on a component."),
        "agents",
      ),
    ),
    section(
      "Components",
      listing(
        polled("hatchery/components", { cursor: components }),
        [
          ["Component", (each) => stacked(h("strong", each.id), each.reason || each.address), "name"],
          ["State", (each) => badge(each.alive ? "alive" : "dead")],
          ["Runs", (each) => tags(each.runnerTypes), "wide wraps extra"],
          CUSTOMER,
          ["Agents", (each) => number(each.agents), "number"],
        ],
        empty("No components", "A component registers with the hatchery over gRPC, and offers to run agents."),
        "components",
      ),
    ),
  ];
}

function workers(status) {
  const all = detailsOf(status, "workers").flat();
  const columns = [
    ["Worker", (worker) => h("strong", worker.name), "name"],
    SERVES,
    LOAD,
    ["Succeeded", (worker) => number(worker.succeeded), "number extra"],
    ["Connected", (worker) => when(worker.connectedTime), "number extra"],
  ];
  const advice = ["Start one with ", h("code", "shoal worker module:worker"), "."];
  return all.length ? table(all, columns, (worker) => worker.runner) : empty("No worker is connected", advice);
}

function pools(status) {
  const all = detailsOf(status, "pools").flatMap((each) =>
    Object.entries(each).map(([name, pool]) => ({ name, ...pool })),
  );
  const columns = [["Pool", (pool) => stacked(h("strong", pool.name), h("code", pool.runner)), "name"], SERVES, LOAD];
  return all.length
    ? table(all, columns, (pool) => pool.runner)
    : empty("No pod-launcher is running", "Without one, no handler or http operation can start.");
}
