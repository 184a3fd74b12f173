// The period that the Activity view covers: its ends, its name, and the steps of its chart.

import { h } from "./dom.js";
import { clock, day } from "./format.js";

const HOUR = 3600;
const DAY = 24 * HOUR;
const PRESETS = {
  "1h": ["the last hour", HOUR],
  "24h": ["the last 24 hours", DAY],
  "7d": ["the last 7 days", 7 * DAY],
  "30d": ["the last 30 days", 30 * DAY],
};
const STEPS = [60, 300, 900, HOUR, 3 * HOUR, 6 * HOUR, DAY];
const MOST_STEPS = 48;

const minute = (seconds) => Math.floor(seconds / 60) * 60;
const moment = (seconds) => `${day(seconds)}, ${clock(seconds).slice(0, 5)}`;

/** The address has a preset's name as `period`, or `from` and `to` in seconds. */
export function periodOf({ period, from, to }) {
  if (from > 0 && Number(to) > Number(from)) {
    const [since, end] = [minute(from), minute(Number(to) + 59)];
    return { choice: "custom", name: between(since, end), since, end, until: end };
  }
  const choice = Object.hasOwn(PRESETS, period) ? period : "7d";
  const end = minute(Date.now() / 1000) + 60;
  return { choice, name: PRESETS[choice][0], since: end - PRESETS[choice][1], end };
}

export function between(since, end) {
  return `${moment(since)} to ${day(since) === day(end) ? clock(end).slice(0, 5) : moment(end)}`;
}

/** Cuts a period at round times of the local clock. */
export function edgesOf({ since, end }) {
  // From a few days on, people think in days.
  const least = Math.max((end - since) / MOST_STEPS, end - since > 4 * DAY ? DAY : 0);
  const step = STEPS.find((each) => each >= least) ?? Math.ceil(least / DAY) * DAY;
  const edges = [since];
  const date = new Date(1000 * since);
  date.setHours(0, 0, 0, 0);
  for (let place = 1; ; place += 1) {
    const edge = new Date(date).setMinutes((place * step) / 60) / 1000;
    if (edge >= end) return [...edges, end];
    if (edge > edges.at(-1)) edges.push(edge);
  }
}

export function periodPicker({ choice, since, end }, change) {
  function onchange({ target: { value } }) {
    change(value === "custom" ? { period: "", from: since, to: end } : { period: value, from: "", to: "" });
  }
  function field(label, name, seconds) {
    const local = new Date(1000 * (seconds - 60 * new Date(1000 * seconds).getTimezoneOffset()));
    function onchange({ target: { value } }) {
      const time = new Date(value) / 1000;
      // A year that is still being typed is in the distant past.
      if (!(time > 0)) return;
      // The other end gives way, so that the two can be set in either order.
      if (name === "from") change({ from: time, to: end > time ? end : time + DAY });
      else change({ from: since < time ? since : time - DAY, to: time });
    }
    return h("input", { type: "datetime-local", "aria-label": label, value: local.toISOString().slice(0, 16), onchange });
  }
  const option = ([value, [name]]) => h("option", { value }, name.replace("the last", "Last"));
  return h(
    "div.period",
    null,
    choice === "custom" && [field("From", "from", since), field("To", "to", end)],
    h(
      "select",
      { value: choice, "aria-label": "Period", onchange },
      Object.entries(PRESETS).map(option),
      h("option", { value: "custom" }, "Choose dates"),
    ),
  );
}
