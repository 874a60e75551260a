// Everything that work can wait for: runners, slots under a limit, and people.

import { approvalActions } from "../detail/actions.js";
import { polled, session } from "../base/api.js";
import { h } from "../base/dom.js";
import { DAY_MS, duration, number } from "../base/format.js";
import { CUSTOMER, badge, empty, heading, loaded, meter, pager, section, table, when } from "../base/parts.js";
import { link } from "../base/route.js";
import { detailsOf, replicas } from "./health.js";

const WEEK_MS = 7 * DAY_MS;
const MOST_HOLDERS = 3;

export function queuesPage({ cursor }) {
  const after = new Date(Date.now() - WEEK_MS).setUTCHours(0, 0, 0, 0);
  return [
    heading("Queues", "What work is waiting for, and each customer's share."),
    session.identity.operator && runnerQueues(),
    approvals(polled("approvals", { cursor }).value),
    section(
      "Limits",
      loaded(polled("queues"), ({ all }) => (all.length ? all.map(limit) : noLimits())),
    ),
    section(
      "Use in the last week",
      loaded(polled("usage", { after }, { restMs: () => 5000 }), ({ all }) => usage(all)),
    ),
  ];
}

function runnerQueues() {
  const byType = Map.groupBy(detailsOf(replicas().value, "backlog").flat(), (each) => each.type);
  const rows = [...byType].map(([id, parts]) => ({
    id,
    served: parts[0].served,
    waiting: parts.reduce((sum, each) => sum + each.waiting, 0),
  }));
  const advice = ({ id, served }) =>
    served
      ? "Every runner of this type is full. Add workers, or give the pool more slots."
      : ["Add ", h("code", `[handlers.${id}]`), " to the config, or start a worker for it."];
  const columns = [
    ["Type", (row) => h("code", row.id), "short"],
    ["Runners", (row) => (row.served ? badge("busy") : badge("unserved", "none"))],
    ["What would help", advice, "wide extra"],
    ["Waiting", (row) => number(row.waiting), "number"],
  ];
  return rows.length > 0 && section("Waiting for a runner", table(rows, columns));
}

function approvals({ all = [], next } = {}) {
  const name = ({ agendaProgressId, operation }) =>
    h("a", { href: link("agendas", agendaProgressId, { operation }), "data-stop": true }, operation);
  const columns = [
    ["Operation", name, "name"],
    ["About", (each) => h("code.why", each.inputPayload?.slice(0, 300)), "wide extra"],
    CUSTOMER,
    ["Since", (each) => when(each.readyTime), "number extra"],
    ["", (each) => h(".actions", approvalActions({ id: each.agendaProgressId }, each))],
  ];
  return all.length > 0 && section("Waiting for approval", table(all, columns), pager(next));
}

function limit({ limit: name, maximumRunning, holding, waiting, shares }) {
  const [, kind, subject] = name.match(/^(\w+):(.*)/s);
  const recent = shares.reduce((sum, share) => sum + share.recentSlotSeconds, 0) || 1;
  const holder = (customerId) => (id) =>
    h("a", { href: link("agendas", "", { customer: customerId, search: id }) }, id);
  const part = ({ recentSlotSeconds }) =>
    h(".now", meter({ running: recentSlotSeconds }, recent), `${Math.round((100 * recentSlotSeconds) / recent)}%`);
  const columns = [
    ["Customer", (share) => share.customerId, "name"],
    ["Recent share", part],
    [
      "Held by",
      (share) => h("span.why.tags", share.holders.slice(0, MOST_HOLDERS).map(holder(share.customerId))),
      "wide extra",
    ],
    ["Running", (share) => number(share.holding), "number"],
    ["Waiting", (share) => number(share.waiting), "number"],
  ];
  return h(
    ".card.stage",
    { key: name },
    h(
      "header",
      h("h3", h("span.muted", `${kind} `), subject),
      h(
        ".now",
        waiting > 0 && badge("waiting", `${number(waiting)} waiting`),
        meter({ running: holding }, Math.max(holding, maximumRunning)),
        `${number(holding)} of ${number(maximumRunning)} slots`,
      ),
    ),
    shares.length > 0 && table(shares, columns, (share) => share.customerId),
  );
}

function noLimits() {
  return empty("No limits", [
    "Work starts as soon as a runner has room. ",
    h("code", "shoal limits set"),
    " caps a type, and shares it fairly.",
  ]);
}

function usage(all) {
  const most = all.reduce((largest, each) => Math.max(largest, each.slotSeconds), 0);
  const columns = [
    ["Customer", (each) => each.customerId, "name"],
    ["Type", (each) => h("code", each.type), "short"],
    [
      "Slot time",
      (each) => h(".now", meter({ running: each.slotSeconds }, most), duration(1000 * each.slotSeconds)),
      "wide",
    ],
    ["Attempts", (each) => number(each.attempts), "number extra"],
  ];
  const largest = all.toSorted((a, b) => b.slotSeconds - a.slotSeconds).slice(0, 100);
  return all.length
    ? table(largest, columns, (each) => `${each.customerId} ${each.type}`)
    : empty("Nothing has run", "Each attempt that ends on a runner is counted here.");
}
