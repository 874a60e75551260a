// Numbers and times, as people read them.

export const DAY_MS = 86_400_000;
const UNITS = [
  ["d", DAY_MS],
  ["h", 3_600_000],
  ["m", 60_000],
  ["s", 1000],
];
const numbers = new Intl.NumberFormat("en");
const moments = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const clocks = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

export const number = numbers.format;
export const moment = moments.format;
export const clock = clocks.format;

export function counted(count, noun, plural = `${noun}s`) {
  return `${number(count)} ${count === 1 ? noun : plural}`;
}

export function duration(ms) {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))} ms`;
  if (ms < 60_000) return `${(Math.floor(ms / 100) / 10).toFixed(ms < 10_000 ? 1 : 0)} s`;
  const first = UNITS.findIndex(([, size]) => ms >= size);
  const [[large, largeMs], [small, smallMs]] = UNITS.slice(first);
  return `${Math.floor(ms / largeMs)}${large} ${Math.floor((ms % largeMs) / smallMs)}${small}`;
}

export function relative(time) {
  const ms = Date.now() - time;
  const [unit, size] = UNITS.find(([, each]) => Math.abs(ms) >= each) ?? [];
  if (!unit) return "just now";
  return ms > 0 ? `${Math.floor(ms / size)}${unit} ago` : `in ${Math.floor(-ms / size)}${unit}`;
}

export function sentence(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}
