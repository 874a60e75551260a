// What can be done to an agenda or one of its operations. Each gives buttons, or nothing to a read-only token.

import { path, post, session } from "../base/api.js";
import { act, ask, textField } from "../base/dialogs.js";
import { h } from "../base/dom.js";
import { jsonBlock } from "../base/json.js";
import { button } from "../base/parts.js";
import { link } from "../base/route.js";
import { hasEnded } from "./model.js";

export function agendaActions(progress) {
  const command = (verb, done) => () => post(path`agenda/${progress.id}/${verb}`).then(() => done);
  const cancel = {
    title: "Cancel this agenda?",
    body: h("p", "What is running is stopped, and operations with ", h("code", "runOn: always"), " then run."),
    confirm: "Cancel agenda",
    isDangerous: true,
    work: command("cancel", "Cancelled"),
  };
  const whileOpen = [
    progress.state === "paused"
      ? button("Resume", () => act(command("resume", "Resumed")))
      : button("Pause", () => act(command("pause", "Paused"))),
    button("Cancel", () => ask(cancel)),
  ];
  const canContinue = progress.state !== "succeeded";
  const afterwards = [
    button("Rerun all", () => askToRerun(progress, "resetAll", "Every operation runs again.")),
    canContinue &&
      button("Rerun unfinished", () => askToRerun(progress, "continue", "What succeeded is kept."), {
        class: "primary",
      }),
  ];
  const copy = h("a.button", { href: link("submit", progress.id) }, "Edit a copy");
  return session.mayWrite && [copy, canRerun(progress) ? afterwards : whileOpen];
}

export function operationActions(progress, operation) {
  const about = [
    h("code", operation.operation),
    " and all that depends on it run again, with whatever has not succeeded.",
  ];
  const rerun = () => askToRerun(progress, `operationsToReset=${operation.operation}`, about);
  return session.mayWrite && canRerun(progress) && button("Rerun from here", rerun);
}

export function approvalActions(progress, { operation, inputPayload }) {
  const decide = (verb, text, done, props) => {
    const question = {
      title: `${text} ${operation}?`,
      body: [
        inputPayload && jsonBlock(inputPayload),
        textField("body", verb === "approve" ? "Its output, as JSON" : "Why, as JSON", "{}", 3),
      ],
      confirm: text,
      isDangerous: verb === "reject",
      work: ({ body }) => post(path`agenda/${progress.id}/${verb}`, body, { operation }).then(() => done),
    };
    return button(text, () => ask(question), props);
  };
  return (
    session.mayWrite && [
      decide("reject", "Reject", "Rejected"),
      decide("approve", "Approve", "Approved", { class: "primary" }),
    ]
  );
}

function canRerun(progress) {
  return hasEnded(progress) || progress.state === "stored";
}

function askToRerun({ id }, param, about) {
  const work = () => post(path`agenda/${id}/rerun`, JSON.stringify({ params: [param] })).then(() => "Running again");
  ask({ title: "Run it again?", body: h("p", about), confirm: "Rerun", work });
}
