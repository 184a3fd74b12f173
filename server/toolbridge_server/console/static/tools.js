// The Tools view: the catalogue, ranked as a request would rank it. The bridge sends one page at a time.

import { h } from "./dom.js";
import { count, number, percent, short } from "./format.js";
import * as servers from "./servers.js";
import { get, notify, session } from "./session.js";
import { loadTool, refreshTool, toolPanel } from "./tool.js";
import { badge, effectBadge, empty, heading, icon, linkTo, meter, toolName } from "./widgets.js";

export const title = "Tools";

const PAGE = 100;
const TYPING_MS = 120;
const TIERS = {
  block: ["block", "good", "Sent in full, as a function definition"],
  signature: ["signature", "pick", "Sent as one line, and called through call_tool"],
  search: ["search", "outline", "Not sent. The model can find it with search_tools"],
};

let wanted = { query: "", server: "", tool: "", order: "" };
let limit = PAGE;
let found = null;
let asked = null;
let typing = null;

export function open({ query = "", server = "", tool = "", order = "" }) {
  wanted = { query, server, tool, order };
  limit = PAGE;
  asked = null;
  loadTool(tool);
}

/** The list is asked for again only if the search, the config or the servers have changed. */
export async function refresh() {
  refreshTool();
  const search = { query: wanted.query, server: wanted.server, order: wanted.order || "name", limit };
  const question = JSON.stringify([search, servers.revision()]);
  if (question === asked) return;
  asked = question;
  try {
    const answer = await get("tools", search);
    if (question === asked) found = { ...answer, query: search.query };
  } catch (error) {
    if (session.isOffline || session.refusal) asked = null;
    else notify(error.message, "bad");
  }
  session.redraw();
}

function change(part) {
  // Opening a tool is a step that Back undoes: on a narrow window it takes the list's place.
  const isStep = part.tool && !wanted.tool;
  wanted = { ...wanted, ...part };
  history[isStep ? "pushState" : "replaceState"](null, "", linkTo("tools", wanted));
  session.redraw();
}

function search(part) {
  limit = PAGE;
  change(part);
  clearTimeout(typing);
  typing = setTimeout(refresh, TYPING_MS);
}

async function pick(name) {
  const before = wanted.tool;
  change({ tool: name });
  await loadTool(name);
  document.getElementById(name ? "tool" : `row-${before}`)?.focus();
}

export function draw() {
  const panel = toolPanel(() => pick(""));
  return [
    heading(title, "Type a request as a user would, and see what the model would be given."),
    h(
      "div.workbench",
      { class: panel && "split" },
      h("div.catalogue", { onkeydown: step }, searchBar(), found && results()),
      panel,
    ),
  ];
}

function searchBar() {
  const field = {
    id: "query",
    type: "search",
    value: wanted.query,
    maxlength: 2000,
    placeholder: "A request, or part of a name",
    autocomplete: "off",
    "aria-label": "Search the tools",
    oninput: (event) => search({ query: event.target.value }),
  };
  const choice = {
    value: wanted.server,
    "aria-label": "Server",
    onchange: (event) => search({ server: event.target.value }),
  };
  return h(
    "div.search",
    { role: "search" },
    h("label", null, icon("search"), h("input", field), h("kbd", { "aria-hidden": true }, "/")),
    h(
      "select",
      choice,
      h("option", { value: "" }, "All servers"),
      servers.list().map(({ name }) => h("option", { key: name, value: name }, name)),
    ),
  );
}

function results() {
  if (!found.tools.length) {
    return found.available
      ? empty("search", "No tool matches", h("p", null, "Try other words, or all servers."))
      : empty(
          "tools",
          "No tools yet",
          h("p", null, "No server has listed any."),
          h("a.button", { href: "#/servers" }, "See the servers"),
        );
  }
  function showMore() {
    limit += 2 * PAGE;
    refresh();
  }
  const left = found.found - found.tools.length;
  return h(
    "section.card",
    { "aria-label": "Tools", "aria-busy": found.query !== wanted.query },
    h("div.offer.spread", null, h("p", { role: "status" }, offer(found)), !found.offer && sorter()),
    h("ul.rows", null, found.tools.map(row)),
    left > 0 && h("button.more", { onclick: showMore }, `Show more (${number(left)} left)`),
  );
}

function sorter() {
  const onclick = () => search({ order: wanted.order ? "" : "tokens" });
  return h("button.link", { onclick }, wanted.order ? "Sort by name" : "Costliest first");
}

function offer({ offer, available, available_tokens, found: listed }) {
  const strong = (text) => h("b", null, text);
  if (!offer)
    return [
      strong(count(listed, "tool")),
      `. Sending all ${number(available)} permitted would take about ${short(available_tokens)} tokens a request.`,
    ];
  if (offer.definitions === available)
    return [
      "The catalogue is small, so ",
      strong(`all ${count(available, "tool")}`),
      " are sent whatever the request.",
    ];
  return [
    "The model gets ",
    strong(count(offer.definitions, "definition")),
    " and ",
    strong(count(offer.signatures, "signature")),
    `: about ${number(offer.tokens)} tokens, ${percent(offer.tokens, available_tokens)} of everything.`,
  ];
}

function row(tool) {
  // A score of 2 or more means that the request names the tool.
  const score = tool.score >= 2 ? "named" : tool.score?.toFixed(2);
  return h(
    "li",
    { key: tool.name },
    h(
      "button.tool",
      { id: `row-${tool.name}`, "aria-current": tool.name === wanted.tool, onclick: () => pick(tool.name) },
      h("span.what", null, toolName(tool.name), h("span.about", null, tool.description || "No description")),
      h(
        "span.marks",
        null,
        servers.isDown(tool.server) && badge("server down", "bad"),
        tool.effect !== "read" && effectBadge(tool.effect),
        tool.policy === "denied" && badge("denied", "bad"),
        ["ask", "ask_admin", "held"].includes(tool.policy) && badge("asks", "warn", "A call waits for approval"),
      ),
      tool.tier && h("span.tier", null, badge(...TIERS[tool.tier])),
      found.offer
        ? h("span.score", null, score && [meter(tool.score, TIERS[tool.tier][1]), score])
        : h("span.score", null, `${number(tool.tokens)} tokens`),
    ),
  );
}

function step(event) {
  const offset = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const stops = [...event.currentTarget.querySelectorAll("#query, button.tool")];
  if (!offset || !stops.includes(event.target)) return;
  event.preventDefault();
  stops[stops.indexOf(event.target) + offset]?.focus();
}
