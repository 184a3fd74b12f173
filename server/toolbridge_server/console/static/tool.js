// One tool, opened: what it is, what policy says of it, and a call from a form.

import { h } from "./dom.js";
import { argumentsForm, argumentsText, valuesOf } from "./form.js";
import { duration, indented, number, visible } from "./format.js";
import { isDown } from "./servers.js";
import { act, get, notify, post, session } from "./session.js";
import { block, disclosure, effectBadge, facts, icon, toolName } from "./widgets.js";

const POLICIES = {
  runs: "Runs without asking",
  held: "Held for approval, as it is destructive",
  ask: "Held for approval, by policy.ask",
  ask_admin: "Held for an admin and its user, by policy.ask_admin",
  denied: "Hidden from models, by policy.deny or this key's tools",
};

const PAGE_CHARACTERS = 20_000;

const busy = new Set();
const opened = new Set();
/** What has been typed for each tool, and the outcome of its last call, outlast its panel. */
const panels = new Map();
let wantedName = "";
let panel = null;

export async function loadTool(name) {
  wantedName = name;
  if (!name) panel = null;
  try {
    await fetchTool();
  } catch (error) {
    panel = null;
    notify(error.message, "bad");
  }
  session.redraw();
}

/** Keeps the open tool's policy and schema up to date. One that has gone says so when it is called. */
export function refreshTool() {
  fetchTool().then(session.redraw, () => {});
}

async function fetchTool() {
  const name = wantedName;
  const tool = name && (await get("tool", { name }));
  if (!tool || name !== wantedName) return;
  if (!panels.has(name)) panels.set(name, { values: new Map(), json: null, asking: null, result: null });
  panel = Object.assign(panels.get(name), { tool });
}

export function toolPanel(onclose) {
  if (!panel) return null;
  const { tool } = panel;
  const folded = (label, text) =>
    disclosure("details.folded", opened, label, label, () => h("pre", { tabindex: 0 }, text()));
  return h(
    "aside.card.panel",
    {
      key: tool.name,
      id: "tool",
      tabindex: -1,
      "aria-label": tool.name,
      onkeydown: (event) => {
        if (event.key === "Escape") onclose();
      },
    },
    h(
      "div.card-head",
      null,
      h("h2", null, toolName(tool.name), effectBadge(tool.effect)),
      h("button.quiet", { onclick: onclose, "aria-label": "Close" }, icon("close")),
    ),
    h(
      "div.card-body",
      null,
      isDown(tool.server) && h("p.note.bad", null, `Its server, ${tool.server}, is down, so a call will fail.`),
      h(
        "p.description",
        { tabindex: 0 },
        tool.description || "No description. Give it one with tool_descriptions in its server's entry.",
      ),
      facts({
        Server: tool.server,
        "Its own name": visible(tool.tool),
        Tokens: number(tool.tokens),
        Policy: POLICIES[tool.policy],
      }),
      h(
        "div",
        null,
        folded("Schema", () => indented(tool.schema)),
        folded("Signature", () => tool.signature),
      ),
    ),
    tool.policy !== "denied" && callForm(panel),
  );
}

function callForm(state) {
  const { tool, asking, result } = state;
  const run = (text, approve) =>
    act(busy, tool.name, async () => {
      const began = performance.now();
      state.asking = state.result = null;
      session.redraw();
      focus("run");
      const answer = await post("call", { name: tool.name, arguments: text, approve });
      if (answer.awaits_admin) notify(`Approve ${tool.name} under Held calls, then run it again.`);
      else if (answer.held) state.asking = text;
      else state.result = { ...answer, seconds: (performance.now() - began) / 1000, shown: PAGE_CHARACTERS };
      if (state !== panel && !answer.held) {
        notify(`${tool.name} ${answer.is_error ? "failed" : "has run"}. Open it to see the outcome.`, answer.is_error ? "bad" : "good");
      }
    }).then(() => state === panel && focus(state.asking ? "asking" : state.result ? "result" : "run"));
  function onsubmit(event) {
    event.preventDefault();
    run(state.json ?? argumentsText(tool.form, state.values), false);
  }
  function switchInput() {
    try {
      if (state.json === null) state.json = indented(argumentsText(tool.form, state.values));
      else Object.assign(state, { values: valuesOf(tool.form, state.json), json: null });
    } catch (error) {
      notify(`The form cannot show this JSON: ${error.message}`, "bad");
    }
    session.redraw();
  }
  function withdraw() {
    state.asking = null;
    session.redraw();
  }
  function cancel() {
    withdraw();
    focus("run");
  }
  const editor = {
    rows: 6,
    value: state.json,
    spellcheck: "false",
    "aria-label": "Arguments as JSON",
    oninput: (event) => {
      state.json = event.target.value;
    },
  };
  return h(
    "form.card-body.call",
    { onsubmit, oninput: withdraw },
    h(
      "div.spread",
      null,
      h("h3", null, "Call it"),
      h("button.link", { type: "button", onclick: switchInput }, state.json === null ? "Edit as JSON" : "Use the form"),
    ),
    state.json === null ? argumentsForm(tool.form, state.values, result?.faults ?? {}) : h("textarea.name", editor),
    asking
      ? h(
          "div.asking",
          { key: "asking", id: "asking", tabindex: -1, role: "alert" },
          block("This call needs your approval", `${tool.name} ${visible(indented(asking))}`),
          h(
            "div.buttons",
            null,
            h("button.danger", { type: "button", onclick: () => run(asking, true) }, "Approve and run"),
            h("button", { type: "button", onclick: cancel }, "Cancel"),
          ),
        )
      : h("div.buttons", { key: "run" }, h("button.primary", { id: "run", "aria-busy": busy.has(tool.name) }, icon("run"), "Run")),
    result && outcome(result),
  );
}

function focus(id) {
  document.getElementById(id)?.focus();
}

function outcome(result) {
  const { text, is_error, images, seconds, shown } = result;
  function readOn() {
    result.shown *= 4;
    session.redraw();
    if (result.shown >= text.length) focus("result");
  }
  const left = text.length - shown;
  return h(
    "div.result",
    { key: "result", id: "result", tabindex: -1 },
    block(`${is_error ? "Error" : "Result"}, in ${duration(seconds)}`, left > 0 ? text.slice(0, shown) : indented(text), is_error && "bad"),
    left > 0 && h("button", { type: "button", onclick: readOn }, `Read on (${number(left)} more characters)`),
    images.map((src) => h("img", { src, alt: "An image in the result" })),
  );
}
