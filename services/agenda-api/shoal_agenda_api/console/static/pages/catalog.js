// Templates, and the schedules that run them.

import { get, path, polled, post, request, session } from "../base/api.js";
import { act, ask, textField, timeField, toast } from "../base/dialogs.js";
import { h } from "../base/dom.js";
import { DAY_MS, counted } from "../base/format.js";
import { authored, jsonBlock } from "../base/json.js";
import { CUSTOMER, badge, button, empty, heading, listing, stacked, when } from "../base/parts.js";
import { link } from "../base/route.js";

const TEMPLATE = { route: "agendatemplate", noun: "template" };
const SCHEDULE = { route: "schedule", noun: "schedule" };
const NAME = ["Name", ({ id, title }) => stacked(h("strong", title ?? id), title && h("code", id)), "name"];

export function templatesPage({ cursor }) {
  const { customerId } = session;
  const operations = [
    { name: "greet", type: "logMessages", payload: { logMessages: ["Hello, @<pop.payload::/name?you>"] } },
  ];
  const steps = ({ agenda }) =>
    Array.isArray(agenda?.operations)
      ? agenda.operations
          .slice(0, 20)
          .map((each) => each?.name)
          .join(", ")
      : "";
  return [
    heading(
      "Templates",
      "Agendas with gaps that each run's input fills.",
      create(TEMPLATE, { id: "hello", customerId, agenda: { customerId, operations } }),
    ),
    listing(
      polled(TEMPLATE.route, { cursor }),
      [
        NAME,
        ["Operations", (template) => h("span.why", steps(template)), "wide extra"],
        CUSTOMER,
        ["Changed", (template) => when(template.updatedTime), "number extra"],
        [
          "",
          (template) =>
            h(".actions", upkeep(TEMPLATE, template), session.mayWrite && button("Run", () => askToRun(template))),
        ],
      ],
      empty("No templates yet", [
        "Make one here, or load a file of them with ",
        h("code", "shoal apply catalog.yaml"),
        ".",
      ]),
    ),
  ];
}

export function schedulesPage({ cursor }) {
  const example = {
    id: "nightly",
    customerId: session.customerId,
    agendaTemplateId: "hello",
    cron: "0 2 * * *",
    timeZone: "UTC",
  };
  const trigger = ({ cron, timeZone = "UTC", stream }) =>
    stacked(h("code", cron ?? stream), cron ? timeZone : "each message of the stream");
  return [
    heading(
      "Schedules",
      "Templates that run by the clock, or for each message of a stream.",
      create(SCHEDULE, example),
    ),
    listing(
      polled(SCHEDULE.route, { cursor }),
      [
        NAME,
        ["State", (schedule) => badge(schedule.paused ? "paused" : "active")],
        ["When", trigger, "extra short"],
        ["Template", (schedule) => h("code", schedule.agendaTemplateId), "wide extra"],
        CUSTOMER,
        ["", (schedule) => h(".actions", scheduleActions(schedule), upkeep(SCHEDULE, schedule))],
      ],
      empty("No schedules yet", "A schedule runs a template exactly once for each firing."),
    ),
  ];
}

function create(kind, example) {
  return (
    session.mayWrite &&
    button(`New ${kind.noun}`, () => askToSave(kind, `New ${kind.noun}`, JSON.stringify(example, null, 2)), {
      class: "primary",
    })
  );
}

function askToSave({ route }, title, text) {
  const work = async ({ body }) => {
    if (body.includes('"***"')) throw new Error("secrets are never read back: replace each *** with its value");
    await post(route, body);
    return "Saved";
  };
  ask({ title, body: textField("body", "As JSON", text, 16), confirm: "Save", work });
}

function upkeep(kind, { id, customerId }) {
  const address = path`${kind.route}/${id}`;
  const open = async () => {
    const text = authored(await get(address, { customerId }));
    if (session.mayWrite) askToSave(kind, `Edit ${id}`, text);
    else ask({ title: id, body: jsonBlock(text) });
  };
  const remove = {
    title: `Delete ${id}?`,
    body: h("p", `The ${kind.noun} goes. The agendas that it has made stay.`),
    confirm: "Delete",
    isDangerous: true,
    work: () => request("DELETE", address, { query: { customerId } }).then(() => "Deleted"),
  };
  return [
    button(session.mayWrite ? "Edit" : "View", () => open().catch((refusal) => toast("failed", refusal.message)), {
      "data-stop": true,
    }),
    session.mayWrite && button("Delete", () => ask(remove)),
  ];
}

function askToRun({ id, title, customerId }) {
  const work = async ({ payload }) => {
    const query = { customerId: session.identity.operator ? customerId : undefined };
    const { all } = await post("agenda/service/run", JSON.stringify({ agendaTemplateId: id, payload }), query);
    location.hash = link("agendas", all[0].progressId);
    return "Submitted";
  };
  ask({ title: `Run ${title ?? id}`, body: textField("payload", "Input, as JSON", "{}"), confirm: "Run", work });
}

function scheduleActions({ id, customerId, paused, cron }) {
  const setPaused = async () => {
    await request("PUT", path`schedule/${id}`, { body: JSON.stringify({ paused: !paused }), query: { customerId } });
    return paused ? "Resumed" : "Paused";
  };
  const backfill = async ({ from, to }) => {
    const range = JSON.stringify({ from: Date.parse(from), to: Date.parse(to) });
    const { agendaIds = [] } = await post(path`schedule/${id}/backfill`, range, { customerId });
    return `Backfilled ${counted(agendaIds.length, "firing")}`;
  };
  const fields = [timeField("from", "From", Date.now() - DAY_MS), timeField("to", "Until, not including", Date.now())];
  return [
    cron && h("a.button", { href: link("agendas", "", { search: `${id}@` }) }, "Runs"),
    session.mayWrite && button(paused ? "Resume" : "Pause", () => act(setPaused)),
    session.mayWrite &&
      cron &&
      button("Backfill", () => ask({ title: `Backfill ${id}`, body: fields, confirm: "Backfill", work: backfill })),
  ];
}
