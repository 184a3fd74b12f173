// For each of the latest turns, what its tools added to the bill, against sending them all.

import { h } from "./dom.js";
import { clock, count, number, short } from "./format.js";
import { estimated } from "./widgets.js";

const MOST_TURNS = 30;

/** `requests` are newest first. `onpick` gets the one whose bar is pressed. */
export function chart(requests, onpick) {
  const turns = requests
    .filter((request) => request.saving?.everything)
    .slice(0, MOST_TURNS)
    .reverse();
  if (!turns.length) return null;
  const top = roundUp(Math.max(...turns.flatMap(({ saving }) => [saving.billed, saving.everything])));
  const key = (kind, words) => h("span", null, h("i", { class: kind }), words);
  return h(
    "section.card.chart",
    { key: "chart", "aria-label": "Tokens billed for tools" },
    h(
      "div.card-head",
      null,
      h("h2", null, "Tokens billed for tools, net of caching", estimated()),
      h("div.legend", null, key("billed", "With selection"), key("everything", "Sending everything")),
    ),
    h(
      "div.plot",
      null,
      h(
        "div.axis",
        { "aria-hidden": true },
        [top, top / 2, 0].map((mark) => h("span", null, short(Math.round(mark)))),
      ),
      h(
        "div.bars",
        { onkeydown: step },
        turns.map((turn) => bar(turn, top, onpick, turn === turns.at(-1))),
      ),
    ),
    h(
      "p.caption",
      null,
      `The latest ${count(turns.length, "turn")}. A cached token counts as 0.1 and a newly cached one as 1.25. `,
      "Sending everything is taken to hit the cache every time.",
    ),
  );
}

function bar(turn, top, onpick, isLatest) {
  const { billed, everything } = turn.saving;
  const label = `${clock(turn.at)}: about ${number(billed)} tokens, against ${number(everything)} for everything`;
  return h(
    "button",
    { key: turn.number, "aria-label": label, tabindex: isLatest ? 0 : -1, onclick: () => onpick(turn) },
    h("i.everything", { "--share": everything / top }),
    h("i.billed", { "--share": billed / top }),
    h("span.tip", null, h("b", null, turn.prompt.slice(0, 80)), `${number(billed)} against ${number(everything)}`),
  );
}

function step(event) {
  const { previousSibling, nextSibling } = event.target;
  ({ ArrowLeft: previousSibling, ArrowRight: nextSibling })[event.key]?.focus();
}

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 1.2, 1.6, 2, 2.4, 3, 4, 5, 6, 8, 10].find((multiple) => multiple * unit >= value);
}
