// The Changes view: tools that differ from what was accepted.

import { h } from "./dom.js";
import { count } from "./format.js";
import { act, get, notify, post, session } from "./session.js";
import { badge, empty, heading, icon, toolName } from "./widgets.js";

export const title = "Changes";

const TONES = { milder: "bad", changed: "warn", new: "info", removed: "plain" };
const LINE_TONES = { "-": "bad", "+": "good" };

const busy = new Set();
let seenByBridge = 0;
// Read when the view opens and when the count moves, so that a difference is not swapped under its reader.
let shown = null;
let problem = null;

export async function refresh() {
  const before = seenByBridge;
  seenByBridge = (await get("changes/count")).count;
  if (shown && seenByBridge !== before) await open();
}

export async function open() {
  try {
    shown = (await get("changes")).changes;
    problem = null;
  } catch (error) {
    problem = error.message;
  }
  session.redraw();
}

export function alerts() {
  return seenByBridge;
}

export function draw() {
  const all = shown?.length > 1 && acceptButton(shown, "all", `Accept all ${shown.length}`);
  return [
    heading(title, "Tools that differ from what was first seen or last accepted.", all),
    problem && h("p.note.bad", { role: "alert" }, problem),
    shown?.length === 0 && empty("changes", "No tool has changed"),
    shown?.map(card),
  ];
}

function card(change) {
  const { id, name, kind, summary, lines } = change;
  const line = (text) => h("span", { class: LINE_TONES[text[0]] }, text);
  return h(
    "article.card.change",
    { key: id, "aria-label": name },
    h("header", null, h("h2", null, toolName(name)), badge(kind, TONES[kind]), acceptButton([change], id, "Accept")),
    h("p.muted", null, `It ${summary}.`),
    lines.length > 0 && h("pre", { tabindex: 0, role: "group", "aria-label": `Difference of ${name}` }, lines.map(line)),
  );
}

function acceptButton(changes, key, label) {
  const onclick = () =>
    act(busy, key, async () => {
      const { accepted } = await post("changes/accept", { ids: changes.map(({ id }) => id) });
      const left = changes.length - accepted;
      if (left) notify(`${count(left, "tool")} changed again or was accepted elsewhere. Read what is left.`, "bad");
      else notify(`Accepted ${count(accepted, "change")}.`);
      await open();
    });
  return h("button", { onclick, "aria-busy": busy.has(key) }, icon("check"), label);
}
