// The Held calls view.

import { h } from "./dom.js";
import { clock, duration, indented, visible } from "./format.js";
import { act, get, notify, post } from "./session.js";
import { badge, block, effectBadge, empty, facts, heading, icon, toolName } from "./widgets.js";

export const title = "Held calls";

const SETTLING_MS = 700;
const NEXT = {
  approved: "It runs once, when the client makes the same call again.",
  denied: "It will not run, even if the user approves it.",
  refused: "The user refused it in a terminal.",
};

const busy = new Set();
let calls = [];
let problem = null;
let shiftedAt = -Infinity;

export async function refresh() {
  try {
    const { held } = await get("held");
    if (calls.some((call) => !held.some(({ id }) => id === call.id))) shiftedAt = performance.now();
    calls = held;
    problem = null;
  } catch (error) {
    problem = error.message;
  }
}

export function alerts() {
  return calls.filter((call) => !call.decision).length;
}

export function draw() {
  // Oldest first, so that a new call cannot slide under a pointer that is on its way to Approve.
  return [
    heading(title, "Calls that wait for a person. You can deny any. In a chat, nothing runs unless its user approves."),
    problem && h("p.note.bad", { role: "alert" }, problem),
    calls.toReversed().map(card),
    !calls.length && !problem && nothingHeld(),
  ];
}

function card(call) {
  const { others = [], behind = [] } = call;
  const decide = (decision) => () =>
    act(busy, call.id, async () => {
      await post("held/decide", { id: call.id, decision });
      await refresh();
      notify(`${call.tool} ${decision}.`);
      document.getElementById(`held-${call.id}`)?.focus();
    });
  const waits = busy.has(call.id);
  // When a card goes, the next one moves up, and must not catch a click that was meant for it.
  const disabled = performance.now() - shiftedAt < SETTLING_MS;
  return h(
    "article.card.hold",
    { key: call.id, id: `held-${call.id}`, tabindex: -1, class: call.decision, "aria-label": call.tool },
    h(
      "div.card-head",
      null,
      h("h2", null, toolName(call.tool), effectBadge(call.effect), others.length > 0 && badge(`and ${others.length} more`, "warn")),
      h(
        "span.muted",
        null,
        `Held at ${clock(call.at)} · expires in ${duration(Math.max(call.expires - Date.now() / 1000, 10))}`,
      ),
    ),
    h(
      "div.card-body",
      null,
      h("p.muted.clamp", null, call.description),
      h(
        "div.pair",
        null,
        block("Arguments", visible(indented(call.arguments))),
        call.prompt && block("The user said", call.prompt, "prose"),
      ),
      others.map((other) => block(`Also held: ${other.tool}`, visible(indented(other.arguments)))),
      behind.map((next) => block(`Waits behind, and needs no approval: ${visible(next.tool)}`, visible(next.arguments))),
    ),
    h(
      "div.card-foot",
      null,
      call.decision
        ? [
            badge(call.decision, call.decision === "approved" ? "good" : "bad"),
            h("span.muted", null, nextStep(call)),
          ]
        : [
            call.can_approve &&
              h(
                "button.primary",
                { onclick: decide("approved"), disabled, "aria-busy": waits },
                icon("check"),
                "Approve",
              ),
            h("button.danger", { onclick: decide("denied"), "aria-busy": waits }, icon("close"), "Deny"),
            h("span.muted", null, whyHeld(call)),
          ],
      facts({ Key: call.key, User: call.user, Conversation: call.conversation }),
    ),
  );
}

function whyHeld(call) {
  if (call.needs_admin) return "It needs an admin's approval as well as its user's.";
  return call.can_approve ? "Its client cannot ask its user." : "The user approves it in their chat.";
}

function nextStep({ decision, needs_admin }) {
  return needs_admin && decision === "approved" ? "It runs once, when its user approves it too." : NEXT[decision];
}

function nothingHeld() {
  return empty(
    "held",
    "No call is waiting",
    h(
      "p",
      null,
      "When a model calls a destructive tool, or one that ",
      h("code", null, "policy.ask"),
      " names, the call stops here until somebody approves it.",
    ),
    h("p", null, "To let a tool run unasked, name it in ", h("code", null, "policy.allow"), "."),
  );
}
