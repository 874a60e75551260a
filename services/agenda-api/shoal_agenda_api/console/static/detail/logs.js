// Live logs, which stay at their end unless the reader has scrolled up.

import { HOLD_SECONDS, get, path } from "../base/api.js";
import { h } from "../base/dom.js";
import { clock, counted } from "../base/format.js";
import { loaded } from "../base/parts.js";
import { feed } from "../base/screen.js";

const MOST_LINES = 1000;
const LONGEST_LINE = 4000;
const TERMINAL_CODES = /\u001b\[[\d;?]*[A-Za-z]/g;

export function logsView() {
  let isFollowing = true;
  const onscroll = ({ target }) => (isFollowing = target.scrollHeight - target.scrollTop - target.clientHeight < 24);
  const after = (element) => isFollowing && (element.scrollTop = element.scrollHeight);
  return (progress, operation) => {
    const step = (signal, previous) => readLogs(progress.id, operation, signal, previous);
    const logs = feed("logs", JSON.stringify([progress.id, progress.run, operation]), step, {
      restMs: ({ ended }) => (ended ? 5000 : 50),
    });
    return loaded(logs, ({ lines, dropped, ended }) =>
      h(
        ".logs.code.block",
        { key: `of ${operation}`, role: "log", tabindex: 0, onscroll, after },
        dropped > 0 &&
          h("p.muted", `${counted(dropped, "earlier line")} left out. `, h("code", "shoal logs"), " prints them all."),
        !lines.length && h("p.muted", ended ? "Nothing was printed." : "Nothing has been printed yet."),
        lines.map((line, index) => drawLine(line, dropped + index, operation)),
      ),
    );
  };
}

async function readLogs(id, operation, signal, previous = { lines: [], dropped: 0 }) {
  const query = { operation, cursor: previous.cursor, limit: MOST_LINES, wait: previous.cursor && HOLD_SECONDS };
  const { all, next, ended } = await get(path`progress/agenda/${id}/logs`, query, signal);
  const lines = [...previous.lines, ...all];
  return {
    lines: lines.slice(-MOST_LINES),
    dropped: previous.dropped + Math.max(0, lines.length - MOST_LINES),
    cursor: next,
    ended,
  };
}

function drawLine({ operation, attempt, time, text }, key, chosen) {
  const source = [operation !== chosen && operation, attempt > 1 && `#${attempt}`].filter(Boolean).join(" ");
  const shown = text.length > LONGEST_LINE ? `${text.slice(0, LONGEST_LINE)}…` : text;
  return h(
    "div",
    { key },
    h("time", clock(time)),
    source && h("b", source),
    h("span", shown.replace(TERMINAL_CODES, "")),
  );
}
