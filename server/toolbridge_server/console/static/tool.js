// One tool, opened: what it is, what policy says of it, and a call from a form.

import { h } from "./dom.js";
import { argumentsForm, argumentsText } from "./form.js";
import { duration, indented, number, visible } from "./format.js";
import { act, get, notify, post, session } from "./session.js";
import { block, disclosure, effectBadge, facts, icon, toolName } from "./widgets.js";

const POLICIES = {
  runs: "Runs without asking",
  held: "Held for approval, as it is destructive",
  ask: "Held for approval, by policy.ask",
  denied: "Hidden from models, by policy.deny or this key's tools",
};

const busy = new Set();
const opened = new Set();
let wantedName = "";
let panel = null;

export async function loadTool(name) {
  wantedName = name;
  try {
    const tool = name && (await get("tool", { name }));
    if (name === wantedName) panel = tool ? { tool, values: new Map(), json: null, asking: null, result: null } : null;
  } catch (error) {
    panel = null;
    notify(error.message, "bad");
  }
  session.redraw();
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
      const answer = await post("call", { name: tool.name, arguments: text, approve });
      if (answer.held) state.asking = text;
      else state.result = { ...answer, seconds: (performance.now() - began) / 1000 };
    }).then(() => document.getElementById(state.asking ? "asking" : "result")?.focus());
  function onsubmit(event) {
    event.preventDefault();
    run(state.json ?? argumentsText(tool.form, state.values), false);
  }
  function switchInput() {
    state.json = state.json === null ? indented(argumentsText(tool.form, state.values)) : null;
    session.redraw();
  }
  function cancel() {
    state.asking = null;
    session.redraw();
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
    { onsubmit, oninput: cancel },
    h(
      "div.spread",
      null,
      h("h3", null, "Call it"),
      h("button.link", { type: "button", onclick: switchInput }, state.json === null ? "Edit as JSON" : "Use the form"),
    ),
    state.json === null ? argumentsForm(tool.form, state.values) : h("textarea.name", editor),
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
      : h("div.buttons", { key: "run" }, h("button.primary", { "aria-busy": busy.has(tool.name) }, icon("run"), "Run")),
    result && outcome(result),
  );
}

function outcome({ text, is_error, images, seconds }) {
  return h(
    "div.result",
    { key: "result", id: "result", tabindex: -1 },
    block(`${is_error ? "Error" : "Result"}, in ${duration(seconds)}`, indented(text), is_error && "bad"),
    images.map((src) => h("img", { src, alt: "An image in the result" })),
  );
}
