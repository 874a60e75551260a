import { polled } from "../base/api.js";
import { h } from "../base/dom.js";
import { number } from "../base/format.js";
import { CUSTOMER, badge, empty, heading, listing, section, stacked } from "../base/parts.js";

export function streamsPage({ streams, subscriptions }) {
  const about = ({ terms }) =>
    [terms.ordered ? "in order" : "in any order", terms.scheduleId && `feeds the schedule ${terms.scheduleId}`]
      .filter(Boolean)
      .join(", ");
  return [
    heading("Streams", "What agents publish, and how far behind each reader is."),
    section(
      "Streams",
      listing(
        polled("hatchery/streams", { cursor: streams }),
        [
          ["Stream", (stream) => stacked(h("strong", stream.id), stream.peer && `relayed from ${stream.peer}`), "name"],
          ["Topic", (stream) => h("code.why", stream.topic), "wide extra"],
          CUSTOMER,
          ["Partitions", (stream) => stream.partitions, "number extra"],
          ["Published", (stream) => number(stream.published), "number"],
        ],
        empty("No streams", [
          "One appears when an agent or a ",
          h("code", "streamPublish"),
          " operation first publishes.",
        ]),
        "streams",
      ),
    ),
    section(
      "Subscriptions",
      listing(
        polled("hatchery/subscriptions", { cursor: subscriptions }),
        [
          ["Subscription", (each) => stacked(h("strong", each.id), about(each)), "name"],
          ["Lag", ({ lag }) => (lag > 0 ? badge("waiting", `${number(lag)} behind`) : badge("succeeded", "caught up"))],
          ["Stream", (each) => h("span.why", each.stream), "wide extra"],
          CUSTOMER,
          ["Unacknowledged", (each) => number(each.outstanding), "number extra"],
          ["Done", (each) => number(each.done), "number extra"],
        ],
        empty("No subscriptions", "A subscription keeps one reader's place in a stream."),
        "subscriptions",
      ),
    ),
  ];
}
