// The Servers view.

import { h } from "./dom.js";
import { count, short } from "./format.js";
import { act, get, notify, post } from "./session.js";
import { badge, disclosure, empty, heading, icon, linkTo, meter } from "./widgets.js";

export const title = "Servers";

const TONES = { ready: "good", starting: "info", idle: "plain", down: "bad", misconfigured: "bad" };
const EXAMPLE = '{\n  "mcpServers": {\n    "git": { "command": "uvx", "args": ["mcp-server-git"] }\n  }\n}';

const busy = new Set();
const opened = new Set();
let latest = { servers: [] };

export async function refresh() {
  const news = await get("servers");
  // A restart that was asked for here is no trouble, unless it fails.
  const shown = (server) => {
    const before = busy.has(server.name) && latest.servers.find(({ name }) => name === server.name);
    return before && !before.problem && server.state !== "ready" ? { ...server, state: "starting", problem: null } : server;
  };
  latest = { ...news, servers: news.servers.map(shown) };
}

export function list() {
  return latest.servers;
}

export function configProblem() {
  return latest.config_problem;
}

/** Changes whenever what the Tools view shows may have. */
export function revision() {
  return [latest.reloads, latest.servers.map(({ name, state, tools, tokens }) => [name, state, tools, tokens])];
}

export function isDown(name) {
  return latest.servers.some((server) => server.name === name && server.problem && server.state !== "ready");
}

export function alerts() {
  return latest.servers.filter(isInTrouble).length;
}

function isInTrouble(server) {
  // Not by its state, which is "starting" during each new attempt.
  return Boolean(server.problem);
}

export function draw() {
  const { servers, config, is_sent_whole } = latest;
  if (!servers.length) return [heading(title, "The MCP servers behind the bridge."), noServers(config)];
  const total = (field) => servers.reduce((sum, server) => sum + server[field], 0);
  const fate = is_sent_whole ? "That fits the budget, so all are sent" : "Each conversation gets a selection";
  const about = `${count(total("tools"), "tool")} on ${count(servers.length, "server")}, about ${short(total("tokens"))} tokens. ${fate}.`;
  const most = Math.max(...servers.map((server) => server.tokens));
  return [
    heading(title, about),
    h(
      "section.card",
      { "aria-label": "Servers" },
      servers.toSorted((a, b) => isInTrouble(b) - isInTrouble(a)).map((server) => row(server, most)),
    ),
    config && h("p.muted", null, "From ", h("code", null, config), ". Changes to it take effect when it is saved."),
  ];
}

function row(server, most) {
  const { name, state, problem, stderr } = server;
  const restart = () =>
    act(busy, name, async () => {
      const after = await post("servers/restart", { server: name });
      await refresh();
      if (after.problem) notify(`${name} did not come up: ${after.problem}`, "bad");
      else notify(`${name} has restarted.`);
    }).then(() => {
      // A row that moves loses the focus.
      if (document.activeElement === document.body) document.getElementById(`restart-${name}`)?.focus();
    });
  const button = { id: `restart-${name}`, onclick: restart, "aria-busy": busy.has(name), "aria-label": `Restart ${name}` };
  // The box is laid out from the bottom, so it shows the latest lines and follows them.
  const tail = () =>
    h("div.tail", { tabindex: 0, role: "group", "aria-label": `stderr of ${name}` }, h("pre", null, stderr));
  return h(
    "article.server",
    { key: name, "aria-label": name },
    h(
      "div.who",
      null,
      h("h2", null, name),
      h("span.muted", null, [server.transport, server.reached_by].filter(Boolean).join(" · ")),
    ),
    h("span.state", null, badge(state, `${TONES[state]} lit`)),
    h("a.count", { href: linkTo("tools", { server: name }) }, count(server.tools, "tool")),
    h("span.weight", null, meter(server.tokens / most), h("span.muted", null, `${short(server.tokens)} tokens`)),
    state !== "misconfigured" && h("button", button, icon("restart"), "Restart"),
    problem && h("p.note.bad", null, problem.replace(/^(it|its|the) /, (word) => word[0].toUpperCase() + word.slice(1))),
    server.stderr_preview && disclosure("details.stderr", opened, name, ["stderr", h("span.name", null, server.stderr_preview)], tail),
  );
}

function noServers(config) {
  return empty(
    "servers",
    "No servers yet",
    h(
      "p",
      null,
      "Run ",
      h("code", null, "toolbridge import"),
      " to copy those of your IDEs, or add one to ",
      h("code", null, config ?? "toolbridge.json"),
      ":",
    ),
    h("pre", null, EXAMPLE),
  );
}
