// Webhook deliveries. A URL is a user's text, so it is shown and never linked.

import { path, polled, post, session } from "../base/api.js";
import { act, ask, timeField } from "../base/dialogs.js";
import { h } from "../base/dom.js";
import { DAY_MS, counted, duration, moment } from "../base/format.js";
import {
  CUSTOMER,
  badge,
  button,
  empty,
  facts,
  filter,
  heading,
  headingOf,
  listing,
  loaded,
  section,
  stacked,
  table,
  tabs,
  when,
} from "../base/parts.js";
import { link } from "../base/route.js";

export function deliveriesPage({ state, subject, cursor }) {
  const name = (each) =>
    stacked(h("a", { href: link("deliveries", each.id), "data-stop": true }, each.subjectId), each.kind);
  const outcome = ({ url, error }) => stacked(h("code", url), error && h("span.why", { "data-tone": "failed" }, error));
  return [
    heading(
      "Deliveries",
      "Callbacks and triggers, tried until their receiver takes them.",
      session.mayWrite && button("Replay all that failed", askToReplayFailed),
    ),
    h(
      ".toolbar",
      tabs("state", [
        ["", "All"],
        ["pending", "Pending"],
        ["failed", "Failed"],
        ["delivered", "Delivered"],
      ]),
      h(".filters", filter("subject", "Agenda or job id")),
    ),
    listing(
      polled("deliveries", { state, subjectId: subject, cursor }),
      [
        ["For", name, "name"],
        ["State", (each) => badge(each.state)],
        ["To", outcome, "wide extra"],
        CUSTOMER,
        [
          "Tries",
          (each) =>
            stacked(each.tries, each.state === "pending" && each.nextTryTime && ["next ", when(each.nextTryTime)]),
          "number extra",
        ],
        ["Created", (each) => when(each.createdTime), "number extra"],
        ["", replay],
      ],
      empty(state || subject ? "No delivery matches" : "No deliveries yet", [
        "An agenda with a ",
        h("code", "callbackUrl"),
        " param is called back when it ends.",
      ]),
    ),
  ];
}

export function deliveryPage(id) {
  const columns = [
    ["Try", (each) => each.number],
    [
      "Answer",
      ({ error, httpStatus }) => badge(error ? "failed" : "succeeded", httpStatus ? `HTTP ${httpStatus}` : "none"),
    ],
    ["Error", (each) => each.error, "wide wraps"],
    ["Took", (each) => duration(each.durationMs), "number extra"],
    ["When", (each) => when(each.time), "number"],
  ];
  return loaded(polled(path`deliveries/${id}`), ({ all: [delivery] }) => {
    const { kind, subjectId, customerId, state, history = [] } = delivery;
    const agenda = link("agendas", "", { search: subjectId, customer: customerId });
    const find = kind === "callback" && h("a.button", { href: agenda }, "Find the agenda");
    return [
      headingOf("deliveries", subjectId, state, find, replay(delivery)),
      facts({
        To: h("code", delivery.url),
        Kind: kind,
        Customer: customerId,
        Created: moment(delivery.createdTime),
        "Next try": state === "pending" && when(delivery.nextTryTime),
      }),
      section(
        "Tries",
        history.length
          ? table(history.toReversed(), columns, (each) => each.number)
          : empty("Not tried yet", "The first try is under way."),
      ),
    ];
  });
}

function replay({ id }) {
  return (
    session.mayWrite &&
    button("Replay", () => act(() => post(path`deliveries/${id}/replay`).then(() => "Sending it again")))
  );
}

function askToReplayFailed() {
  const work = async ({ since }) => {
    const { all } = await post("deliveries/replay", JSON.stringify({ since: Date.parse(since) }));
    return `Sending ${counted(all[0].replayed, "delivery", "deliveries")} again`;
  };
  ask({
    title: "Replay failed deliveries",
    body: timeField("since", "That failed since", Date.now() - DAY_MS),
    confirm: "Replay",
    work,
  });
}
