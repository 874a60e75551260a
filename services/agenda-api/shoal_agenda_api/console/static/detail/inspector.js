// All that is known of one operation.

import { h } from "../base/dom.js";
import { duration, moment, sentence } from "../base/format.js";
import { jsonBlock } from "../base/json.js";
import { badge, button, callout, facts } from "../base/parts.js";
import { setQuery } from "../base/route.js";
import { operationActions } from "./actions.js";
import { elapsedMs, hasEnded } from "./model.js";

const MOST_NAMED = 5;

export function inspector(node, progress, logs) {
  const { name, type, state, operation = {} } = node;
  const { readyTime, startedTime, completedTime, inputPayload, resultPayload, attempts = [] } = operation;
  const why = whyOf(node, progress);
  return h(
    "section.card.inspector",
    { key: name, "aria-label": "Operation" },
    h(
      "header",
      { added: (header) => header.scrollIntoView({ block: "nearest" }) },
      h("h2", name),
      badge(state, state !== "idle" ? state : hasEnded(progress) ? "did not run" : "not started"),
      h(
        ".actions",
        node.operation && operationActions(progress, operation),
        button("Close", () => setQuery({ operation: "" })),
      ),
    ),
    why && callout(state, sentence(why)),
    facts({
      Type: h("code", type),
      Waited: state !== "idle" && readyTime && duration((startedTime ?? completedTime ?? Date.now()) - readyTime),
      Ran: startedTime && duration(elapsedMs(operation)),
      Attempts: operation.attemptCount,
      Items: operation.items !== undefined && `${operation.itemsDone} of ${operation.items} done`,
      Result: operation.cached && "From the cache",
      Runner: operation.runner && h("code", operation.runner),
    }),
    h(
      ".halves",
      h(
        "div",
        inputPayload && [h("h3", "Input"), jsonBlock(inputPayload)],
        resultPayload && [h("h3", "Output"), jsonBlock(resultPayload)],
        attempts.length > 0 && [h("h3", "Attempts that ended"), h("ol.attempts", attempts.toReversed().map(attempt))],
      ),
      h("div", h("h3", "Logs"), logs),
    ),
  );
}

export function placeInQueue({ queue }) {
  return queue?.place ? ` (place ${queue.place} in this customer's queue)` : "";
}

function whyOf({ state, needs, operation }, progress) {
  if (operation?.reason) return operation.reason + placeInQueue(operation);
  if (state !== "idle") return "";
  const unmet = needs.filter((need) => need.state !== "succeeded" && need.state !== "skipped").map((need) => need.name);
  const names =
    unmet.slice(0, MOST_NAMED).join(", ") + (unmet.length > MOST_NAMED ? ` and ${unmet.length - MOST_NAMED} more` : "");
  if (hasEnded(progress))
    return names ? `it needs ${names}, which did not succeed` : "the agenda ended before its turn";
  return names ? `waiting for ${names}` : (progress.reason ?? "");
}

function attempt({ run, attempt: number, runner, startedTime, endedTime, end, error, logTail }) {
  const took = startedTime ? ` after ${duration(endedTime - startedTime)}` : "";
  return h(
    "li",
    h(
      "p",
      badge(end),
      h("span", { title: `${moment(endedTime)}, on ${runner}` }, `Run ${run}, attempt ${number}${took}`),
    ),
    error && h("p.code", error),
    logTail && h("details", h("summary", "Last lines"), h("pre.code.block", logTail)),
  );
}
