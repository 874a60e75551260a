// One agenda.

import { ONCE, get, path, polled } from "../base/api.js";
import { h } from "../base/dom.js";
import { duration, moment, number, sentence } from "../base/format.js";
import { authored, jsonBlock } from "../base/json.js";
import { callout, facts, headingOf, loaded, progressMeter, tabs } from "../base/parts.js";
import { link, linkHere } from "../base/route.js";
import { feed } from "../base/screen.js";
import { agendaActions, approvalActions } from "./actions.js";
import { graphView } from "./graph.js";
import { inspector, placeInQueue } from "./inspector.js";
import { logsView } from "./logs.js";
import { isHeldUp, remembered, treeOf, watchOperations } from "./model.js";
import { timelineView } from "./timeline.js";

const MOST_CALLOUTS = 3;
const NOTABLE_MS = 3000;

export function agendaPage(id) {
  const views = { graph: graphView(), timeline: timelineView() };
  const logs = logsView();
  const treeFrom = remembered((graph, operations) => treeOf(graph.all, operations.byName));
  const definitionFrom = remembered((agenda) => jsonBlock(authored(agenda)));
  const notableIn = remembered(notable);
  const definition = () => loaded(polled(path`agenda/${id}`, {}, ONCE), definitionFrom);

  return ({ view, operation: chosen }) => {
    const operations = watchOperations(id);
    const graph = feed("graph", id, (signal) => get(path`agenda/${id}/graph`, {}, signal), ONCE);
    return loaded(operations, (value) => {
      const { progress } = value;
      const tree = graph.value && treeFrom(graph.value, value);
      const node = tree?.nodes.get(chosen);
      const picture = () => (view === "timeline" ? views.timeline : views.graph)(tree, chosen, progress);
      document.title = `${progress.title ?? progress.agendaId} · Shoal`;
      return [
        header(progress),
        h(".holdups", callouts(progress, notableIn(value))),
        h(
          "section.card.stage",
          h(
            "header",
            tabs("view", [
              ["", "Graph"],
              ["timeline", "Timeline"],
              ["definition", "Definition"],
            ]),
            summary(value),
          ),
          view === "definition" ? definition() : loaded(graph, picture),
        ),
        node
          ? inspector(node, progress, logs(progress, chosen))
          : h("section.card.inspector", h("header", h("h2", "Logs")), logs(progress)),
      ];
    });
  };
}

function header(progress) {
  const { title, agendaId, customerId, linkId, run, addedTime, startedTime, completedTime, params } = progress;
  return [
    headingOf("agendas", title ?? agendaId, progress.state, agendaActions(progress)),
    facts({
      Customer: h("a", { href: link("agendas", "", { customer: customerId }) }, customerId),
      Id: title && h("code", agendaId),
      Link: linkId && h("a", { href: link("agendas", "", { search: linkId }) }, linkId),
      Added: moment(addedTime),
      [completedTime ? "Took" : "Running for"]: startedTime && duration((completedTime ?? Date.now()) - startedTime),
      Run: run > 1 && run,
      Callback: params?.callbackUrl && h("a", { href: link("deliveries", "", { subject: agendaId }) }, "Deliveries"),
    }),
  ];
}

function summary({ progress, byName, cursor, since }) {
  const text =
    cursor && !since ? `${number(byName.size)} operations read so far` : `${Math.floor(progress.percentComplete)}%`;
  return h(".now", progressMeter(progress), h("span.muted", text));
}

/** Failures, approvals and waits, with those of one type and state together. */
function notable({ byName }) {
  const isLeaf = (each) => each.type !== "group" && each.items === undefined;
  const found = [...byName.values()].filter(
    (each) => each.reason && isLeaf(each) && (each.state === "failed" || isHeldUp(each)),
  );
  const groups = Map.groupBy(found, (each) => (isApproval(each) ? each : `${each.state} ${each.type}`));
  const rank = ([first]) => (isApproval(first) ? 0 : first.state === "failed" ? 1 : 2);
  return [...groups.values()].sort((a, b) => rank(a) - rank(b));
}

function isApproval({ reason }) {
  return reason === "waiting for approval";
}

function callouts(progress, groups) {
  const matters = ([first]) =>
    first.state === "failed" || isApproval(first) || Date.now() - first.readyTime > NOTABLE_MS;
  const shown = groups.filter(matters).slice(0, MOST_CALLOUTS);
  const line = ([first, ...others]) =>
    callout(
      first.state,
      [
        h("a", { href: linkHere({ operation: first.operation }) }, h("strong", first.operation)),
        others.length > 0 && ` and ${number(others.length)} more`,
        `: ${first.reason}${placeInQueue(first)}`,
      ],
      isApproval(first) && approvalActions(progress, first),
    );
  const isExplained = shown.some(
    ([first]) => first.state === "failed" && progress.reason?.includes(first.reason.slice(0, 40)),
  );
  const own =
    progress.reason && !isExplained && callout(progress.state, sentence(progress.reason) + placeInQueue(progress));
  return [own, shown.map(line)];
}
