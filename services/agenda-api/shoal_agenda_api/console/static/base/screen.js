// When to draw, and the feeds that keep a page's data fresh for as long as it is drawn with them.

import { render } from "./dom.js";

const RETRY_MS = 1500;
const feeds = new Map();
let draw = () => [];
let isDue = false;

export function show(drawAll) {
  draw = drawAll;
  redraw();
  setInterval(redraw, 1000); // for the clocks
  document.addEventListener("visibilitychange", refresh);
}

export function redraw() {
  if (isDue) return;
  isDue = true;
  requestAnimationFrame(() => {
    isDue = false;
    for (const each of feeds.values()) each.isWanted = false;
    render(document.getElementById("app"), draw());
    for (const [name, each] of feeds) if (!each.isWanted) forget(name);
  });
}

/**
 * Gives `{value, error}`, kept up by calling `step(signal, previous)` again and again. A new `key` starts afresh,
 * though with `keep` the old value is shown meanwhile. `restMs(value)` is the pause between steps.
 */
export function feed(name, key, step, { restMs = () => 1000, keep = false } = {}) {
  const old = feeds.get(name);
  if (old?.key !== key) {
    forget(name);
    feeds.set(name, new Feed(key, step, restMs, keep ? old?.value : undefined));
  }
  return Object.assign(feeds.get(name), { isWanted: true });
}

/** Cuts every pause short. */
export function refresh() {
  for (const each of feeds.values()) each.restart();
}

/** Why what is on the screen may be out of date, if it may. */
export function trouble() {
  const current = [...feeds.values()].filter((each) => each.isWanted);
  const failing = current.find((each) => each.value && each.error?.isPassing);
  if (failing) return `${failing.error.message}. Trying again.`;
  return current.some((each) => each.value?.stale) && "Kafka is not answering. This is what was stored before.";
}

export function sleep(ms, signal) {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve();
    };
    const timer = Number.isFinite(ms) && setTimeout(wake, ms);
    signal.addEventListener("abort", wake);
  });
}

function forget(name) {
  feeds.get(name)?.stop();
  feeds.delete(name);
}

class Feed {
  #step;
  #restMs;
  #controller;
  #previous;

  constructor(key, step, restMs, value) {
    Object.assign(this, { key, value, error: undefined });
    [this.#step, this.#restMs] = [step, restMs];
    this.restart();
  }

  stop() {
    this.#controller?.abort();
  }

  // A browser has six connections to a host for all its tabs, so a hidden tab holds none.
  restart() {
    const isFinal = this.#previous && this.#restMs(this.#previous) === Infinity;
    this.stop();
    if (!document.hidden && !isFinal) this.#run((this.#controller = new AbortController()).signal);
  }

  async #run(signal) {
    while (!signal.aborted) {
      // After a failure the step is asked afresh, or a long poll would not tell that the API is back.
      const outcome = await this.#step(signal, this.error ? undefined : this.#previous).then(
        (value) => ({ value, error: undefined }),
        (error) => ({ error }),
      );
      if (signal.aborted) return;
      if (outcome.error && outcome.error.status === undefined) reportError(outcome.error);
      Object.assign(this, outcome);
      this.#previous = outcome.value;
      redraw();
      await sleep(this.error ? RETRY_MS : this.#restMs(this.value), signal);
    }
  }
}
