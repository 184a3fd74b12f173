// For each step of a period, what tools added to the bill against sending them all; with no such turns, the calls.

import { h } from "./dom.js";
import { count, number, short } from "./format.js";
import { between } from "./period.js";
import { estimated } from "./widgets.js";

const TOKENS = {
  title: "Tokens billed for tools",
  sides: { billed: "With selection", everything: "Sending everything" },
  says: ({ billed, everything }) => `about ${number(billed)} tokens, against ${number(everything)} for everything`,
  caption:
    "Net of caching: tokens count at the cache prices in each model's profile, and sending everything is taken to " +
    "hit the cache every time. This counts every round of a turn. The X-Toolbridge-Selection header is sent before " +
    "the rounds are known, so its figure is for the first alone.",
};
const CALLS = {
  title: "Tool calls",
  sides: { failed_calls: "Failed", calls: "All calls" },
  says: ({ calls, failed_calls }) => `${count(calls, "call")}, ${number(failed_calls)} failed`,
};

/** `onpick` gets the ends of the step whose bar is pressed. */
export function chart({ steps, edges, totals, scope }, onpick) {
  const kind = totals.everything ? TOKENS : totals.calls && CALLS;
  if (!kind) return null;
  const sides = Object.keys(kind.sides);
  const top = roundUp(Math.max(2, ...steps.flatMap((step) => sides.map((side) => step[side]))));
  const [firstDay, lastDay] = between(edges[0], edges.at(-1)).split(" to ");
  function bar(step, place) {
    const [from, to] = edges.slice(place);
    const [when, what] = [between(from, to), kind.says(step)];
    return h(
      "button",
      { "aria-label": `${when}: ${what}`, tabindex: place === steps.length - 1 ? 0 : -1, onclick: () => onpick(from, to) },
      sides.toReversed().map((side) => step[side] > 0 && h("i", { class: side, "--share": step[side] / top })),
      h("span.tip", null, h("b", null, when), what),
    );
  }
  const key = ([side, words]) => h("span", null, h("i", { class: side }), words);
  return h(
    "section.card.chart",
    { key: "chart", "aria-label": kind.title },
    h(
      "div.card-head",
      null,
      h("h2", null, `${kind.title}, for ${scope}`, kind === TOKENS && estimated()),
      h("div.legend", null, Object.entries(kind.sides).map(key)),
    ),
    h(
      "div.plot",
      null,
      h(
        "div.axis",
        { "aria-hidden": true },
        [top, top / 2, 0].map((mark) => h("span", null, short(mark))),
      ),
      h("div.bars", { onkeydown: move }, steps.map(bar)),
    ),
    h("p.ends.spread", { "aria-hidden": true }, h("span", null, firstDay), h("span", null, lastDay)),
    kind.caption && h("p.caption", null, kind.caption),
  );
}

function move(event) {
  const { previousSibling, nextSibling } = event.target;
  ({ ArrowLeft: previousSibling, ArrowRight: nextSibling })[event.key]?.focus();
}

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 1.2, 1.6, 2, 2.4, 3, 4, 5, 6, 8, 10].find((multiple) => multiple * unit >= value);
}
