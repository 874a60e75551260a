// Every agenda, with what holds them up on top.

import { hasEnded } from "../detail/model.js";
import { HOLD_SECONDS, get, path, post, session } from "../base/api.js";
import { ask } from "../base/dialogs.js";
import { h } from "../base/dom.js";
import { counted, duration, sentence } from "../base/format.js";
import {
  badge,
  button,
  callout,
  empty,
  filter,
  heading,
  loaded,
  pager,
  progressMeter,
  stacked,
  table,
  tabs,
  when,
} from "../base/parts.js";
import { link, setQuery } from "../base/route.js";
import { feed, redraw, refresh } from "../base/screen.js";

const PAGE_ROWS = 50;
const HOLDUP_MS = 3000;
const MOST_HOLDUPS = 4;
const STATES = ["running", "waiting", "paused", "failed", "succeeded", "cancelled", "stored"];
const RARE_STATES = ["paused", "cancelled", "stored"];
const PERIODS = [
  ["", "Any time"],
  ["15", "Last 15 minutes"],
  ["60", "Last hour"],
  ["1440", "Last day"],
  ["10080", "Last week"],
];

export function agendasPage() {
  const selected = new Set();
  return (query) => {
    const overview = watch(query);
    const isFiltered = Boolean(query.state || query.search || query.customer || query.minutes || query.cursor);
    return [
      heading(
        "Agendas",
        "What is running, what is stuck, and why.",
        h("a.button.primary", { href: link("submit") }, "Submit an agenda"),
      ),
      holdups(overview.value?.holdups ?? []),
      h(".toolbar", stateTabs(overview.value?.counts, query.state), filters(query)),
      loaded(overview, ({ all, next }) => [
        all.length ? rows(all, selected) : nothing(isFiltered),
        pager(next),
        bulk(all, selected),
      ]),
    ];
  };
}

function watch({ state, search, customer, minutes, cursor }) {
  const step = (signal, previous) => {
    const after = minutes ? Date.now() - minutes * 60_000 : undefined;
    const holding = previous && { unlike: previous.digest, wait: HOLD_SECONDS };
    return get(
      "overview",
      { state, search, customerId: customer, after, cursor, limit: PAGE_ROWS, ...holding },
      signal,
    );
  };
  return feed("overview", JSON.stringify([state, search, customer, minutes, cursor]), step, {
    restMs: () => 100,
    keep: true,
  });
}

function holdups(all) {
  const lasting = all.filter(({ longest }) => Date.now() - longest.sinceTime > HOLDUP_MS);
  const line = ({ agendas, progressId, longest }) =>
    callout(
      "waiting",
      [
        h("strong", counted(agendas, "agenda"), longest.type && [" at ", h("code", longest.type)]),
        ` ${sentence(longest.reason)} `,
        h("span.muted", `for ${agendas > 1 ? "up to " : ""}${duration(Date.now() - longest.sinceTime)}`),
      ],
      h(
        "a.button",
        { href: link("agendas", progressId, { operation: longest.operation }) },
        agendas > 1 ? "Open the oldest" : "Open",
      ),
    );
  const more = lasting.length - MOST_HOLDUPS;
  const rest = more > 0 && h("a", { href: link("queues") }, `Work also waits at ${counted(more, "other type")}`);
  return (
    lasting.length > 0 &&
    h("section.holdups", { "aria-label": "Held up" }, lasting.slice(0, MOST_HOLDUPS).map(line), rest)
  );
}

function stateTabs(counts, chosen) {
  const total = counts && Object.values(counts).reduce((sum, count) => sum + count, 0);
  const shown = STATES.filter((state) => !RARE_STATES.includes(state) || counts?.[state] || state === chosen);
  return tabs("state", [
    ["", "All", total],
    ...shown.map((state) => [state, sentence(state), counts && (counts[state] ?? 0)]),
  ]);
}

function filters({ minutes = "" }) {
  const { customerIds } = session.identity;
  const onchange = (event) => setQuery({ minutes: event.target.value });
  return h(
    ".filters",
    filter("search", "Search"),
    (customerIds.length > 1 || customerIds[0] === "*") && filter("customer", "Customer id", { class: "narrow" }),
    h(
      "select.field",
      { "aria-label": "Added", value: minutes, onchange },
      PERIODS.map(([value, text]) => h("option", { value }, text)),
    ),
  );
}

function rows(all, selected) {
  const checkbox = (label, ids) => {
    const onchange = (event) =>
      redraw(ids.forEach((id) => (event.target.checked ? selected.add(id) : selected.delete(id))));
    return h("input", {
      type: "checkbox",
      "aria-label": label,
      checked: ids.every((id) => selected.has(id)),
      onchange,
    });
  };
  const name = ({ id, title, agendaId }) =>
    stacked(h("a", { href: link("agendas", id), "data-stop": true }, title ?? agendaId), title && h("code", agendaId));
  const columns = [
    session.mayWrite && [
      checkbox(
        "Select all",
        all.map((row) => row.progress.id),
      ),
      (row) => checkbox("Select", [row.progress.id]),
      "tick",
    ],
    ["Agenda", (row) => name(row.progress), "name"],
    ["State", (row) => badge(row.progress.state)],
    ["Now", now, "wide extra"],
    ["Customer", (row) => row.progress.customerId, "extra short"],
    ["Added", (row) => when(row.progress.addedTime), "number extra"],
    ["Took", ({ progress }) => took(progress), "number extra"],
  ];
  return table(all, columns, (row) => row.progress.id);
}

function now({ progress, activity }) {
  const [first] = activity;
  const text = first?.operation ? [h("code", first.operation), " ", first.reason ?? first.state] : progress.reason;
  const tone = progress.state === "failed" ? "failed" : first?.state === "waiting" && "waiting";
  return h(
    ".now",
    progressMeter(progress),
    h("span.why", { "data-tone": tone, title: first?.reason ?? progress.reason }, text),
  );
}

function took({ startedTime, completedTime }) {
  return startedTime ? duration((completedTime ?? Date.now()) - startedTime) : "";
}

function nothing(isFiltered) {
  if (isFiltered)
    return empty(
      "No agenda matches",
      "Search looks at ids, titles, link ids and customers.",
      h("a.button", { href: link("agendas") }, "Clear the filters"),
    );
  return empty(
    "No agendas yet",
    ["Run ", h("code", "shoal submit agenda.yaml"), ", or start from the example in the editor."],
    h("a.button", { href: link("submit") }, "Open the editor"),
  );
}

/** Only what is on the screen is acted on, whatever was selected before a filter changed. */
function bulk(all, selected) {
  const chosen = all.map((row) => row.progress).filter(({ id }) => selected.has(id));
  const action = (verb, done, body, agendas, about) => {
    const text = `${sentence(verb)} ${counted(agendas.length, "agenda")}`;
    let left = agendas;
    const work = async () => {
      const outcomes = await Promise.allSettled(
        left.map(({ id }) => post(path`agenda/${id}/${verb}`, body).then(() => selected.delete(id))),
      );
      left = left.filter(({ id }) => selected.has(id));
      refresh();
      if (left.length)
        throw new Error(
          `${left.length} of ${agendas.length} could not be: ${outcomes.find((each) => each.reason).reason.message}`,
        );
      return `${done} ${counted(agendas.length, "agenda")}`;
    };
    const question = {
      title: `${text}?`,
      body: h("p", about),
      confirm: sentence(verb),
      isDangerous: verb === "cancel",
      work,
    };
    return agendas.length > 0 && button(text, () => ask(question), { key: verb });
  };
  return (
    chosen.length > 0 &&
    h(
      ".bulk",
      h("strong", `${chosen.length} selected`),
      action(
        "cancel",
        "Cancelled",
        undefined,
        chosen.filter((each) => !hasEnded(each)),
        "What is running is stopped.",
      ),
      action(
        "rerun",
        "Reran",
        '{"params": ["continue"]}',
        chosen.filter(hasEnded),
        "What succeeded is kept, and the rest runs again.",
      ),
      button("Clear", () => redraw(selected.clear())),
    )
  );
}
