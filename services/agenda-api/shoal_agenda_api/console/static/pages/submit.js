// An editor that checks an agenda as it is typed, and draws it.

import { graphView } from "../detail/graph.js";
import { remembered, treeOf } from "../detail/model.js";
import { ONCE, get, path, post, request, session } from "../base/api.js";
import { act } from "../base/dialogs.js";
import { h } from "../base/dom.js";
import { counted, sentence } from "../base/format.js";
import { authored, coloured, places } from "../base/json.js";
import { badge, button, callout, empty, heading, loaded, mark } from "../base/parts.js";
import { link } from "../base/route.js";
import { feed, redraw, sleep } from "../base/screen.js";

const DRAFT = "shoal.draft";
const TYPING_MS = 200;
const LONGEST_DECORATED = 100_000;

/** With an id, it starts from a copy of that agenda. */
export function submitPage(id) {
  const preview = graphView({ isPreview: true });
  const treeFrom = remembered(treeOf);
  const linesFrom = remembered(backdrop);
  let text = id ? undefined : (sessionStorage.getItem(DRAFT) ?? example());
  let [graph, refused, isBusy] = [];

  const edit = (changed) => {
    [text, refused] = [changed, undefined];
    if (text.length < LONGEST_DECORATED) sessionStorage.setItem(DRAFT, text);
    redraw();
  };
  const submit = () =>
    isBusy ||
    act(async () => {
      isBusy = true;
      try {
        const { all, warnings = [] } = await post("agenda", text);
        location.hash = link("agendas", all[0].progressId);
        return ["Submitted", ...warnings.slice(0, 2).map((warning) => sentence(warning.text))].join(". ");
      } catch (refusal) {
        refused = refusal.problems.length ? verdict(text, refusal.problems, "failed") : undefined;
        throw refusal;
      } finally {
        isBusy = false;
      }
    });

  function draw() {
    const checked = feed("check", text, (signal) => check(text, signal), { ...ONCE, keep: true });
    const { notes = [], isValid, text: checkedText } = refused ?? checked.value ?? {};
    graph = checked.value?.graph ?? graph;
    const status =
      checked.value && (isValid ? badge("succeeded", "valid") : badge("failed", counted(notes.length, "problem")));
    return [
      heading(
        "Submit",
        "It is checked as you type. Nothing is stored until you submit.",
        button("Load the example", () => edit(example())),
        session.mayWrite && button("Submit", submit, { class: "primary" }),
      ),
      text.includes('"***"') &&
        h(".holdups", callout("waiting", "Secrets are never read back: replace each *** with its value.")),
      h(
        ".halves",
        h(
          "section.card.stage",
          h("header", h("h2", "Agenda"), status),
          editor(text, linesFrom(text, checkedText === text ? notes : undefined), edit, submit),
          notes.length > 0 && h("ul.notes", { "aria-label": "Problems" }, notes.map(note)),
        ),
        h(
          "section.card.stage",
          { class: !isValid && "is-outdated" },
          h("header", h("h2", "Preview")),
          graph ? preview(treeFrom(graph)) : empty("No graph yet", "It is drawn once the agenda is valid."),
        ),
      ),
    ];
  }

  const copy = async (signal) => (text = authored(await get(path`agenda/${id}`, {}, signal), ["id"]));
  return () => (text === undefined ? loaded(feed("copy", id, copy, ONCE), draw) : draw());
}

async function check(text, signal) {
  await sleep(TYPING_MS, signal);
  try {
    const { all, warnings = [] } = await request("POST", "agenda/service/validate", { body: text, signal });
    return { ...verdict(text, warnings, "waiting"), graph: all };
  } catch (refusal) {
    if (refusal.isPassing) throw refusal;
    return verdict(text, refusal.problems, "failed");
  }
}

/** Finds each problem's place: its byte if the text is not JSON, or else the nearest value on its path. */
function verdict(text, problems, tone) {
  const known = problems.length ? places(text) : new Map();
  const notes = problems.map((problem) => {
    const [, byte] = problem.text.match(/not JSON.*\(byte (\d+)\)/) ?? [];
    let at = problem.path;
    while (at && !known.has(at))
      at = at
        .slice(0, -1)
        .replace(/[^.[]*$/, "")
        .slice(0, -1);
    const start = byte
      ? new TextDecoder().decode(new TextEncoder().encode(text).slice(0, byte)).length
      : (known.get(at)?.start ?? 0);
    return { ...problem, tone, start, line: text.slice(0, start).split("\n").length };
  });
  return { text, notes, isValid: tone !== "failed" };
}

/** What shows through the transparent text area: the same lines, numbered, coloured and annotated. */
function backdrop(text, notes = []) {
  if (text.length > LONGEST_DECORATED) return undefined;
  return text.split("\n").map((line, index) => {
    const found = notes.find((each) => each.line === index + 1);
    return h(".row", { "data-tone": found?.tone }, h("span", coloured(line)), found && h("em", found.text));
  });
}

function editor(text, lines, edit, submit) {
  const oninput = (event) => edit(event.target.value);
  const onkeydown = (event) =>
    event.key === "Enter" && (event.ctrlKey || event.metaKey) && session.mayWrite && submit();
  const area = h("textarea", {
    "aria-label": "Agenda as JSON",
    wrap: "off",
    spellcheck: "false",
    autocapitalize: "off",
    value: text,
    oninput,
    onkeydown,
  });
  return h(
    ".editor.code",
    { class: !lines && "is-plain" },
    h(".sheet", lines && h(".backdrop", { "aria-hidden": true }, lines), area),
  );
}

function note({ tone, path: at, text, start, line }) {
  const onclick = () => {
    const area = document.querySelector(".editor textarea");
    area.setSelectionRange(start, start);
    area.focus();
    document.querySelector(".backdrop")?.children[line - 1]?.scrollIntoView({ block: "nearest" });
  };
  return h(
    "li",
    h(
      "button",
      { onclick },
      mark(tone),
      h("span", h("strong", `Line ${line} `), at !== "$" && h("code", at), ` ${text}`),
    ),
  );
}

function example() {
  return `{
  "customerId": ${JSON.stringify(session.customerId)},
  "title": "Hello",
  "operations": [
    {
      "name": "plan",
      "type": "residentSample",
      "payload": {"resultPayload": {"naps": [1, 2, 3]}}
    },
    {
      "name": "nap",
      "type": "sleep",
      "params": {"forEach": "@<plan.out::/naps>"},
      "payload": {"seconds": "@<item>"}
    },
    {
      "name": "greet",
      "type": "logMessages",
      "params": {"dependsOn": ["nap"]},
      "payload": {"logMessages": ["Hello from Shoal"]}
    }
  ]
}
`;
}
