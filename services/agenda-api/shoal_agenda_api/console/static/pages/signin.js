import { session } from "../base/api.js";
import { h } from "../base/dom.js";
import { sentence } from "../base/format.js";
import { callout, loaded } from "../base/parts.js";
import { feed, redraw } from "../base/screen.js";

export function signInPage() {
  document.title = "Sign in · Shoal";
  if (session.token)
    return h(
      ".signin",
      loaded(
        feed("session", "", () => session.signIn(session.token)),
        () => "",
      ),
    );
  return h(
    "main.signin",
    h(
      "form.card",
      { onsubmit },
      h("h1.brand", h("img", { src: "console/icon.svg", alt: "" }), "Shoal"),
      h(
        "label.labelled",
        "Token",
        h("input.field", {
          name: "token",
          type: "password",
          autocomplete: "current-password",
          required: true,
          autofocus: true,
        }),
      ),
      session.notice && h("div", { role: "alert" }, callout("failed", sentence(session.notice))),
      h("button.button.primary", "Sign in"),
      h(
        "p.muted",
        h("code", "shoal up"),
        " prints a link that signs you in. Otherwise, ask your operator for a token.",
      ),
    ),
  );
}

async function onsubmit(event) {
  event.preventDefault();
  // What a header cannot hold is in no token, and the API says so better than `fetch` would.
  const token = event.target.token.value.trim().replace(/[^ -~]/g, "?");
  await session.signIn(token).catch((refusal) => (session.notice = refusal.message));
  redraw();
}
