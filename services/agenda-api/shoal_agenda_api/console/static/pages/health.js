// The replicas of each service, from the statuses that they send every few seconds.

import { polled } from "../base/api.js";
import { h } from "../base/dom.js";
import { counted, duration } from "../base/format.js";
import { badge, callout, heading, loaded, stacked, table, when } from "../base/parts.js";

const SERVICES = {
  "agenda-api": ["Takes requests, and serves this console", "requests may be refused"],
  scheduler: ["Decides what runs, and when", "no agenda is accepted or moves on"],
  "pod-launcher": ["Runs handlers and http operations", "handlers and http operations wait"],
  oarfish: ["Takes job statuses, and sends webhooks", "callbacks and awaitJob operations wait"],
  hatchery: ["Holds warm workers, agents and streams", "workers and streams cannot connect"],
};

export function replicas() {
  return polled("status", {}, { restMs: () => 2000 });
}

/** What each live replica reports under this name. */
export function detailsOf(status, name) {
  return (status?.all ?? [])
    .filter((replica) => replica.alive && replica.details[name])
    .map((replica) => replica.details[name]);
}

/** The services without a ready replica. */
export function ailments() {
  const all = replicas().value?.all;
  return Object.keys(SERVICES).filter(
    (service) => all && !all.some((each) => each.service === service && stateOf(each) === "ready"),
  );
}

export function healthPage() {
  const warning = (service) =>
    callout("failed", [h("strong", service), ` has no ready replica, so ${SERVICES[service][1]}.`]);
  const columns = [
    ["Service", ({ service }) => stacked(h("strong", service), SERVICES[service]?.[0]), "name"],
    ["State", (replica) => badge(stateOf(replica))],
    ["Replica", (replica) => h("code", replica.instance), "extra short"],
    ["Load", (replica) => h("span.why", load(replica.details ?? {})), "wide extra"],
    ["Version", (replica) => replica.version, "number extra"],
    ["Up for", (replica) => replica.alive && duration(Date.now() - replica.startedTime), "number extra"],
    ["Heard", (replica) => when(replica.time), "number extra"],
  ];
  const rows = ({ all }) =>
    Object.keys(SERVICES).flatMap((service) =>
      all.some((each) => each.service === service) ? all.filter((each) => each.service === service) : { service },
    );
  return [
    heading("Health", [
      "Each service's replicas. For Kafka, the database and the cluster, run ",
      h("code", "shoal doctor"),
      ".",
    ]),
    h(".holdups", ailments().map(warning)),
    loaded(replicas(), (status) => table(rows(status), columns, (replica) => `${replica.service} ${replica.instance}`)),
  ];
}

function stateOf({ instance, alive, ready }) {
  if (instance === undefined) return "missing";
  return !alive ? "silent" : ready ? "ready" : "not ready";
}

function load({ partitions, backlog, webhooks, workers, pools }) {
  const sum = (some, name) => some.reduce((total, each) => total + each[name], 0);
  const parts = [
    partitions && counted(partitions.length, "partition"),
    backlog && `${counted(sum(backlog, "waiting"), "operation")} queued`,
    webhooks && `${counted(webhooks.running + webhooks.queued, "webhook")} under way`,
    workers && counted(workers.length, "worker"),
    pools && `${counted(sum(Object.values(pools), "active"), "attempt")} running`,
  ];
  return parts.filter(Boolean).join(" · ");
}
