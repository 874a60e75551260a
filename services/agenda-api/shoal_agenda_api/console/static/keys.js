// Shortcuts. Every control is also a plain link or button, so Tab and Enter reach all of them.

import { session } from "./base/api.js";
import { ask } from "./base/dialogs.js";
import { h } from "./base/dom.js";
import { link } from "./base/route.js";
import { visiblePages } from "./pages/index.js";

const KEYS = {
  "/": ["Search", () => document.querySelector("main input[type=search]")?.focus()],
  j: ["Next row or operation", () => step(1)],
  k: ["Previous row or operation", () => step(-1)],
  x: ["Select the row", () => document.activeElement.closest("tr")?.querySelector("[type=checkbox]")?.click()],
  "?": ["These shortcuts", showKeys],
};

export function listenForKeys() {
  let previous = "";
  addEventListener("keydown", (event) => {
    const isTyping = event.target.matches("input:not([type=checkbox]), textarea, select");
    if (isTyping && event.key === "Escape") event.target.blur();
    const isElsewhere = isTyping || !session.identity || document.querySelector("dialog[open]");
    if (isElsewhere || event.ctrlKey || event.metaKey || event.altKey) return;
    const page = previous === "g" && visiblePages().find(({ key }) => key === event.key);
    previous = event.key;
    if (page) location.hash = link(page.name);
    else if (Object.hasOwn(KEYS, event.key)) KEYS[event.key][1]();
    else return;
    event.preventDefault();
  });
}

export function showKeys() {
  const line = (keys, meaning) =>
    h(
      "li",
      h("span", meaning),
      h(
        "span",
        keys.map((key) => h("kbd", key)),
      ),
    );
  const lines = [
    Object.entries(KEYS).map(([key, [meaning]]) => line([key], meaning)),
    line(["Ctrl", "Enter"], "Submit"),
    visiblePages().map(({ key, title }) => line(["g", key], title)),
  ];
  ask({ title: "Keyboard shortcuts", body: h("ul.keys", lines) });
}

function step(by) {
  const stops = [...document.querySelectorAll("main [data-stop]")];
  const row = document.activeElement.closest("tr");
  const now = stops.findIndex((stop) => stop === document.activeElement || row?.contains(stop));
  stops[now < 0 ? 0 : now + by]?.focus();
}
