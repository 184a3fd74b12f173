// The Activity view: totals, the chart, and the list of requests.

import { chart } from "./chart.js";
import { h } from "./dom.js";
import { clock, count, duration, number, percent, short } from "./format.js";
import { get, session } from "./session.js";
import { outcomeBadge, outcomeOf, strip, timeline, withLengths } from "./timeline.js";
import { badge, disclosure, empty, estimated, heading } from "./widgets.js";

export const title = "Activity";

const PAGE = 40;
const DOORS = {
  chat: "Chat",
  messages: "Messages",
  responses: "Responses",
  tools: "/v1/tools",
  mcp: "MCP",
  console: "Console",
};
const FILTERS = {
  All: () => true,
  "With calls": (request) => request.calls,
  Problems: (request) => !["ok", "running"].includes(outcomeOf(request)),
};

const requests = new Map();
const opened = new Set();
let latest = { instance: "", version: 0, totals: {} };
let filter = "All";
let sought = "";
let shown = PAGE;

export async function refresh() {
  const news = await get("activity", { instance: latest.instance, after: latest.version });
  if (news.instance !== latest.instance) {
    requests.clear();
    opened.clear();
    opened.add(news.requests.at(-1)?.number ?? 1);
  } else if (news.version < latest.version) return;
  for (const request of news.requests) requests.set(request.number, request);
  for (const key of requests.keys()) if (key < news.oldest) requests.delete(key);
  latest = news;
}

export function draw() {
  const all = [...requests.values()].sort((a, b) => b.number - a.number);
  const about = heading(
    title,
    "Each request as it happens: what was offered, what the model asked for, and what it cost.",
  );
  if (!all.length) return [about, firstSteps()];
  const listed = all.filter(FILTERS[filter]).filter(mentionsSought);
  const more = h("button.more", { onclick: () => show(filter, shown + PAGE) }, "Show older requests");
  return [
    about,
    totals(latest.totals),
    chart(all, reveal),
    h(
      "section.card",
      { key: "requests", "aria-label": "Requests" },
      h("div.card-head", null, h("h2", null, "Requests"), finder(), filters()),
      listed.slice(0, shown).map((request) => row(withLengths(request, latest.now))),
      !listed.length && h("p.none", null, `None of the latest ${count(all.length, "request")}.`),
      listed.length > shown && more,
    ),
  ];
}

function show(name, howMany) {
  [filter, shown] = [name, howMany];
  session.redraw();
}

function reveal(request) {
  opened.add(request.number);
  sought = "";
  show("All", Math.max(shown, [...requests.keys()].filter((key) => key >= request.number).length));
  const summary = document.getElementById(`request-${request.number}`).parentElement;
  summary.focus({ preventScroll: true });
  summary.scrollIntoView({ block: "center" });
}

function mentionsSought({ id, prompt, model, key, user, conversation, parts }) {
  const words = sought.trim().toLowerCase();
  const texts = [id, prompt, model, key, user, conversation, ...parts.map((part) => part.tool)];
  return !words || texts.some((text) => text?.toLowerCase().includes(words));
}

function finder() {
  function oninput(event) {
    sought = event.target.value;
    show(filter, PAGE);
  }
  const labels = { placeholder: "Words, tool, user or request id", "aria-label": "Find a request" };
  return h("input.finder", { type: "search", value: sought, autocomplete: "off", oninput, ...labels });
}

function filters() {
  const choice = (name) => h("button", { "aria-pressed": name === filter, onclick: () => show(name, PAGE) }, name);
  return h("div.segments", { role: "group", "aria-label": "Show" }, Object.keys(FILTERS).map(choice));
}

function totals({
  turns,
  rounds,
  calls,
  failed_calls,
  input_tokens,
  cached_tokens,
  output_tokens,
  billed,
  everything,
}) {
  const tile = (label, value, detail, mark, tone) =>
    h("div.card.tile", { class: tone }, h("dt", null, label, mark), h("dd", null, value), h("dd.muted", null, detail));
  const saved = everything - billed;
  const reported = `${percent(cached_tokens, input_tokens)} cached, ${short(output_tokens)} out`;
  return h(
    "dl.tiles",
    null,
    tile("Turns", number(turns), count(rounds, "model round")),
    tile("Tool calls", number(calls), failed_calls ? `${number(failed_calls)} failed` : "none failed"),
    tile("Input tokens", short(input_tokens), input_tokens ? reported : "none reported yet"),
    tile(
      saved < 0 ? "Extra" : "Saved",
      everything ? percent(Math.abs(saved), everything) : "–",
      everything ? `${short(Math.abs(saved))} tokens on tools` : "no turn with tools yet",
      estimated(),
      saved > 0 && "good",
    ),
  );
}

function row(request) {
  const outcome = outcomeOf(request);
  const called = [...new Set(request.parts.map((part) => part.tool).filter(Boolean))].join(", ");
  const about = [
    request.model,
    request.rounds && count(request.rounds, "round"),
    request.calls && count(request.calls, "call"),
  ];
  const words =
    request.prompt || called || request.error || (request.status >= 400 ? `HTTP ${request.status}` : "No user text");
  const summary = [
    h("time.muted", { id: `request-${request.number}` }, clock(request.at)),
    h(
      "span.what",
      null,
      h("span.words", { class: !request.prompt && called && "name" }, words),
      h("span.about", null, badge(DOORS[request.door] ?? request.door), about.filter(Boolean).join(" · ")),
    ),
    h("span.outcome", null, outcomeBadge(outcome)),
    strip(request),
    h("span.length", null, duration(request.length)),
  ];
  return disclosure("details.request", opened, request.number, summary, () => timeline(request, opened));
}

function firstSteps() {
  const base = new URL(".", location.href).href;
  const door = (who, url) => h("div", null, h("dt", null, who), h("dd", null, h("code", null, url)));
  return empty(
    "activity",
    "Nothing has come through yet",
    h("p", null, "Point a client at the bridge, and each of its turns appears here as it runs."),
    h(
      "dl.doors",
      null,
      door("OpenAI base URL", `${base}v1`),
      door("Anthropic base URL", base.slice(0, -1)),
      door("MCP endpoint", `${base}mcp`),
    ),
    h("a.button.primary", { href: "#/tools" }, "Or call a tool from here"),
  );
}
