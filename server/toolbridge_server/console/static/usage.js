// The sums of a period: the tiles, and the table of users.

import { h } from "./dom.js";
import { count, number, percent, short, visible } from "./format.js";
import { disclosure, estimated } from "./widgets.js";

const opened = new Set();

export function tiles(totals, scope) {
  const { turns, rounds, calls, failed_calls, input_tokens, cached_tokens, output_tokens, billed, everything } = totals;
  const tile = (label, value, detail, mark, tone) =>
    h("div.card.tile", { class: tone }, h("dt", null, label, mark), h("dd", null, value), h("dd.muted", null, detail));
  const saved = everything - billed;
  const reported = `${percent(cached_tokens, input_tokens)} cached, ${short(output_tokens)} out`;
  return h(
    "section.totals",
    { key: "totals", "aria-label": "Totals" },
    h("h2", null, `Totals for ${scope}`),
    h(
      "dl.tiles",
      null,
      tile("Turns", number(turns), count(rounds, "model round")),
      tile("Tool calls", number(calls), failed_calls ? `${number(failed_calls)} failed` : "none failed"),
      tile("Input tokens", short(input_tokens), input_tokens ? reported : "none reported"),
      tile(
        saved < 0 ? "Extra" : "Saved",
        everything ? percent(Math.abs(saved), everything) : "–",
        everything ? `${short(Math.abs(saved))} tokens on tools` : "no turn with tools",
        estimated(),
        saved > 0 && "good",
      ),
    ),
  );
}

/** `onpick` gets the name of the user whose row is pressed. */
export function byUser({ users, user_count }, periodName, onpick) {
  if (!users.some((user) => user.name)) return null;
  const columns = {
    Requests: "requests",
    Calls: "calls",
    Failed: "failed_calls",
    "Input tokens": "input_tokens",
    Cached: "cached_tokens",
    "Output tokens": "output_tokens",
  };
  const who = ({ name }) => (name ? h("button.link", { onclick: () => onpick(name) }, visible(name)) : "No user named");
  const row = (user) =>
    h(
      "tr",
      { key: user.name },
      h("th", { scope: "row" }, who(user)),
      Object.values(columns).map((field) => h("td", null, number(user[field]))),
    );
  const head = h("tr", null, ["User", ...Object.keys(columns)].map((label) => h("th", { scope: "col" }, label)));
  const table = () =>
    h(
      "div.scrolls",
      { tabindex: 0 },
      h("table", { "aria-label": "Usage by user" }, h("thead", null, head), h("tbody", null, users.map(row))),
      user_count > users.length && h("p.none", null, `The heaviest of ${number(user_count)}. toolbridge usage lists all.`),
    );
  return disclosure("details.card.users", opened, "users", h("h2", null, `Usage by user, for ${periodName}`), table);
}
