// Asking before an action, and saying how it went.

import { h } from "./dom.js";
import { sentence } from "./format.js";
import { button, callout } from "./parts.js";
import { redraw, refresh } from "./screen.js";

const TOAST_MS = { succeeded: 4000, failed: 12_000 };
let asking;
let toasts = [];

export function toast(tone, text) {
  const added = { tone, text };
  toasts = [...toasts.slice(-2), added];
  setTimeout(() => (toasts = toasts.filter((each) => each !== added)), TOAST_MS[tone]);
  refresh();
  redraw();
}

/** Runs `work`, and shows the text that it gives or why it failed. */
export async function act(work) {
  try {
    toast("succeeded", await work());
  } catch (error) {
    toast("failed", sentence(error.message));
  }
}

/** `work(values)` is as for `act`, but a failure keeps the dialog open. Without `work` it only shows `body`. */
export function ask({ title, body, confirm, isDangerous, work }) {
  asking = { title, body, confirm, isDangerous, work, error: "", isBusy: false };
  redraw();
}

export function textField(name, label, text = "", rows = 8) {
  return h("label.labelled", label, h("textarea.field.code", { name, rows, spellcheck: "false" }, text));
}

export function timeField(name, label, time) {
  const local = new Date(time - new Date(time).getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
  const added = (input) => (input.defaultValue = local);
  return h("label.labelled", label, h("input.field", { name, type: "datetime-local", required: true, added }));
}

export function overlays() {
  return [
    asking && dialog(asking),
    h(
      ".toasts",
      { role: "status" },
      toasts.map(({ tone, text }) => callout(tone, text)),
    ),
  ];
}

function dialog(question) {
  const { title, body, confirm, isDangerous, work, error, isBusy } = question;
  const onclose = () => {
    if (asking === question) asking = undefined;
    redraw();
  };
  const onsubmit = async (event) => {
    event.preventDefault();
    const form = event.target;
    question.isBusy = true;
    redraw();
    try {
      const outcome = await work(Object.fromEntries(new FormData(form)));
      form.closest("dialog").close();
      toast("succeeded", outcome);
    } catch (failure) {
      Object.assign(question, { error: sentence(failure.message), isBusy: false });
      redraw();
    }
  };
  return h(
    "dialog",
    { "aria-label": title, key: title, onclose, added: (element) => element.showModal() },
    h(
      "form",
      { onsubmit },
      h("h2", title),
      body,
      error && h("div", { role: "alert" }, callout("failed", error)),
      h(
        ".actions",
        button(work ? "Go back" : "Close", (event) => event.target.closest("dialog").close()),
        work && h("button.button", { class: isDangerous ? "danger" : "primary", disabled: isBusy }, confirm),
      ),
    ),
  );
}
