import { path, polled, post } from "../base/api.js";
import { ask } from "../base/dialogs.js";
import { h } from "../base/dom.js";
import { counted } from "../base/format.js";
import { button, empty, heading, listing, stacked, tags, when } from "../base/parts.js";

export function deadLettersPage({ cursor }) {
  return [
    heading("Dead letters", "Records that a service could not handle, and parked in order to go on."),
    listing(
      polled("deadletters", { cursor }),
      [
        [
          "From",
          ({ topic, partition, offset }) => stacked(h("code", topic), `partition ${partition}, offset ${offset}`),
          "short",
        ],
        ["Why", (letter) => letter.reason, "wide wraps"],
        ["Holds", ({ messages, bytes }) => (messages.length ? tags(messages) : counted(bytes, "byte")), "extra"],
        ["Parked", (letter) => when(letter.time), "number extra"],
        ["", (letter) => letter.replayable && button("Replay", () => askToReplay(letter), { "data-stop": true })],
      ],
      empty("No dead letters", "Every record has been handled."),
    ),
  ];
}

function askToReplay({ id, topic }) {
  const body = h("p", "It is sent to ", h("code", topic), " again. Unless the cause is gone, it will be parked again.");
  ask({
    title: "Replay this record?",
    body,
    confirm: "Replay",
    work: () => post(path`deadletters/${id}/replay`).then(() => "Sent again"),
  });
}
