// Line drawings on a grid of 16.

import { h } from "./dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 .001 0";
const PATHS = {
  succeeded: `${RING}M5.3 8.2l1.9 1.9 3.5-4`,
  failed: `${RING}M5.9 5.9l4.2 4.2m0-4.2l-4.2 4.2`,
  running: "M8 1.75A6.25 6.25 0 1 1 1.75 8",
  waiting: `${RING}M8 4.8V8l2.2 1.4`,
  paused: `${RING}M6.5 6v4m3-4v4`,
  cancelled: `${RING}M3.7 12.3l8.6-8.6`,
  skipped: `${RING}M5.5 8h5`,
  idle: RING,
  agendas: "M2 6.5h3v3H2zM11 2.5h3v3h-3zM11 10.5h3v3h-3zM5 8h3m3-4H8v8h3",
  submit: "M8 3v10M3 8h10",
  templates: "M5.5 5.5h8v8h-8zM2.5 10.5v-8h8",
  schedules: "M2.5 3.5h11v10h-11zM2.5 7h11M5.5 2v3m5-3v3",
  queues: "M2.5 4h11M2.5 8h8M2.5 12h5",
  workers: "M4 4h8v8H4zM6.5 2v2m3-2v2m-3 8v2m3-2v2M2 6.5h2m-2 3h2m8-3h2m-2 3h2",
  streams: "M2 5.5q3-3 6 0t6 0M2 10.5q3-3 6 0t6 0",
  deliveries: "M14 2L2 6.5l5 2.5 2.5 5zM14 2L7 9",
  deadletters: "M2 3.5h12v9H2zM2 4l6 5 6-5",
  health: "M1.5 8h3l2-5 3 10 2-5h3",
  chevron: "M6 4l4 4-4 4",
  theme: `${RING}M8 4.5v7a3.5 3.5 0 0 0 0-7M9.5 6v4`,
  keys: "M1.5 4h13v8h-13zM5 9.5h6M4.5 6.7h.01M8 6.7h.01m3.5 0h.01",
  leave: "M6 2.5H3v11h3M7 8h7m-3-3l3 3-3 3",
};

export function icon(name) {
  return h(
    "svg.icon",
    { class: `is-${name}`, viewBox: "0 0 16 16", "aria-hidden": true },
    h("path", { d: PATHS[name] }),
  );
}
