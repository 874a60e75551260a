// Signing in, and choosing the page.

import { TOKEN, session } from "./base/api.js";
import { ask, overlays } from "./base/dialogs.js";
import { h } from "./base/dom.js";
import { empty } from "./base/parts.js";
import { route } from "./base/route.js";
import { redraw, show } from "./base/screen.js";
import { PAGES } from "./pages/index.js";
import { signInPage } from "./pages/signin.js";
import { listenForKeys } from "./keys.js";
import { applyTheme, shell } from "./shell.js";

let current = {};

/** A page is a function of its id that gives a drawing function, so that it can keep state until it is left. */
function drawPage() {
  const { page, id } = route();
  const key = `${page}/${id}`;
  if (current.key !== key) {
    const open = PAGES.find((each) => each.name === page)?.open;
    current = { key, draw: open?.(id) ?? (() => empty("There is no such page", "The menu has them all.")) };
    scrollTo(0, 0);
  }
  document.title = `${PAGES.find((each) => each.name === page)?.title ?? "Not found"} · Shoal`;
  return h(".page", { key }, current.draw(route().query));
}

/** The token leaves the address at once, so that it is in no history entry or shared link. */
async function takeTokenFromLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!location.hash.startsWith("#token=")) return;
  history.replaceState(null, "", "#/agendas");
  if (!session.token || session.token === token) return session.signIn(token).catch(noteRefusal);
  await session.signIn(session.token).catch(noteRefusal);
  if (!session.identity) return session.signIn(token).catch(noteRefusal);
  // Any site can link here, and what is then submitted would go to the owner of its token.
  ask({
    title: "Sign in with this link's token?",
    body: h("p", "You are signed in with another. Go on only if you trust where the link came from."),
    confirm: "Switch",
    work: () => session.signIn(token).then(() => location.reload()),
  });
}

function noteRefusal(refusal) {
  session.notice = refusal.message;
}

applyTheme();
listenForKeys();
addEventListener("hashchange", () => takeTokenFromLink().then(redraw));
addEventListener("resize", redraw);
addEventListener("storage", (event) => (event.key === TOKEN ? location.reload() : applyTheme()));
await takeTokenFromLink();
show(() => {
  if (!session.identity) current = {};
  return [session.identity ? shell(drawPage()) : signInPage(), overlays()];
});
