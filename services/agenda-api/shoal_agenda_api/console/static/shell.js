// What surrounds every page.

import { session } from "./base/api.js";
import { h } from "./base/dom.js";
import { sentence } from "./base/format.js";
import { icon } from "./base/icons.js";
import { callout } from "./base/parts.js";
import { link, route } from "./base/route.js";
import { redraw, trouble } from "./base/screen.js";
import { showKeys } from "./keys.js";
import { ailments } from "./pages/health.js";
import { visiblePages } from "./pages/index.js";

const THEME = "shoal.theme";

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
}

/** Choosing what the system prefers goes back to following the system. */
function switchTheme() {
  if (localStorage.getItem(THEME)) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark");
  applyTheme();
}

/** On a phone the menu is wider than the screen. */
function reveal(entry) {
  entry.parentNode.scrollLeft = entry.offsetLeft - entry.offsetWidth;
}

export function shell(page) {
  const { operator, customerIds, readOnly } = session.identity;
  const who = operator ? "Operator" : customerIds.join(", ") || "No customer";
  const ailing = operator ? ailments().length : 0;
  const problem = trouble();
  const entry = ({ name, title, startsGroup }) =>
    h(
      "a",
      {
        href: link(name),
        class: startsGroup && "starts-group",
        "aria-current": route().page === name && "page",
        added: route().page === name && reveal,
      },
      icon(name),
      title,
      name === "health" && ailing > 0 && h("span.count", { "data-tone": "failed" }, ailing),
    );
  const tool = (name, label, onclick) => h("button.tool", { title: label, "aria-label": label, onclick }, icon(name));
  return h(
    ".shell",
    h(
      "aside.sidebar",
      h("a.brand", { href: link("agendas") }, h("img", { src: "console/icon.svg", alt: "" }), "Shoal"),
      h("nav.menu", { "aria-label": "Sections" }, visiblePages().map(entry)),
      h(
        ".account",
        h("span.who", { title: who }, who, readOnly && " (read-only)"),
        tool("keys", "Keyboard shortcuts", showKeys),
        tool("theme", "Switch between light and dark", switchTheme),
        tool("leave", "Sign out", () => redraw(session.signOut())),
      ),
    ),
    h("main", problem && h(".trouble", { role: "alert" }, callout("waiting", sentence(problem))), page),
  );
}
