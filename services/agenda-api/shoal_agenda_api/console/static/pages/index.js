// The menu. `key` follows `g` as a shortcut.

import { agendaPage } from "../detail/page.js";
import { session } from "../base/api.js";
import { agendasPage } from "./agendas.js";
import { schedulesPage, templatesPage } from "./catalog.js";
import { deadLettersPage } from "./deadletters.js";
import { deliveriesPage, deliveryPage } from "./deliveries.js";
import { healthPage } from "./health.js";
import { queuesPage } from "./queues.js";
import { streamsPage } from "./streams.js";
import { submitPage } from "./submit.js";
import { workersPage } from "./workers.js";

export const PAGES = [
  { name: "agendas", title: "Agendas", key: "a", open: (id) => (id ? agendaPage(id) : agendasPage()) },
  { name: "submit", title: "Submit", key: "n", open: submitPage },
  { name: "templates", title: "Templates", key: "t", open: () => templatesPage },
  { name: "schedules", title: "Schedules", key: "c", open: () => schedulesPage },
  { name: "queues", title: "Queues", key: "q", open: () => queuesPage, startsGroup: true },
  { name: "workers", title: "Workers", key: "w", open: () => workersPage },
  { name: "streams", title: "Streams", key: "s", open: () => streamsPage },
  { name: "deliveries", title: "Deliveries", key: "d", open: (id) => (id ? () => deliveryPage(id) : deliveriesPage) },
  {
    name: "deadletters",
    title: "Dead letters",
    key: "l",
    open: () => deadLettersPage,
    isOperators: true,
    startsGroup: true,
  },
  { name: "health", title: "Health", key: "h", open: () => healthPage, isOperators: true },
];

export function visiblePages() {
  return PAGES.filter((page) => !page.isOperators || session.identity.operator);
}
