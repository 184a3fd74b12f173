// The Activity view: a period's totals and chart, and its requests. What it shows is all in the address.

import { chart } from "./chart.js";
import { h } from "./dom.js";
import { clock, count, day, duration, visible } from "./format.js";
import { edgesOf, periodOf, periodPicker } from "./period.js";
import { get, session } from "./session.js";
import { outcomeBadge, outcomeOf, strip, timeline, withLengths } from "./timeline.js";
import { byUser, tiles } from "./usage.js";
import { badge, disclosure, empty, heading, linkTo } from "./widgets.js";

export const title = "Activity";

const PAGE = 40;
const MOST_SHOWN = 2000;
const TYPING_MS = 200;
// A slow search is repeated less often, so that an open page takes a small share of the bridge's time.
const REST_FACTOR = 10;
const DOORS = {
  chat: "Chat",
  messages: "Messages",
  responses: "Responses",
  tools: "/v1/tools",
  mcp: "MCP",
  console: "Console",
  cli: "Command",
  library: "Library",
  other: "Relayed",
};
const SHOWN = { "": "All", calls: "With calls", changes: "Changes", problems: "Problems" };
const FILTERS = ["words", "user", "key", "tool", "show"];

const opened = new Set();
let wanted = {};
let limit = PAGE;
let latest = null;
let sums = null;
let asked = 0;
let restUntil = 0;
let typing = null;

export function open(query) {
  wanted = query;
  limit = PAGE;
  restUntil = 0;
}

export async function refresh() {
  const began = performance.now();
  if (began < restUntil) return;
  const turn = (asked += 1);
  const period = periodOf(wanted);
  const edges = edgesOf(period);
  const given = (names) => Object.fromEntries(names.filter((name) => wanted[name]).map((name) => [name, wanted[name]]));
  const ends = { since: period.since, ...(period.until && { until: period.until }) };
  const whose = given(["user", "key"]);
  const [list, usage] = await Promise.all([
    get("activity", { ...ends, ...given(FILTERS), limit }),
    get("usage", { edges, ...whose }).catch(() => null),
  ]);
  if (turn !== asked) return;
  if (!latest) opened.add(list.requests.at(-1)?.serial);
  latest = { ...list, isFiltered: FILTERS.some((name) => wanted[name]) || period.choice !== "7d" };
  const named = whose.user ? `user ${whose.user} in ` : whose.key ? `key ${whose.key} in ` : "";
  sums = usage && { ...usage, edges, periodName: period.name, scope: visible(named) + period.name };
  restUntil = began + Math.min(REST_FACTOR * (performance.now() - began), 10_000);
}

function change(part, more = PAGE) {
  wanted = { ...wanted, ...part };
  limit = more;
  asked += 1;
  history.replaceState(null, "", linkTo("activity", wanted));
  session.redraw();
  clearTimeout(typing);
  typing = setTimeout(() => {
    restUntil = 0;
    // The frame says so if the bridge is lost.
    refresh().then(session.redraw, session.redraw);
  }, TYPING_MS);
}

export function draw() {
  const period = periodOf(wanted);
  const about = heading(
    title,
    "Each request, from every client and process: who asked, what ran, and what it cost.",
    periodPicker(period, change),
  );
  if (!latest) return about;
  if (!latest.requests.length && !latest.isFiltered && !latest.is_store_down) return [about, firstSteps(period)];
  const isCutShort = sums && period.since < latest.now - 86400 * sums.retention_days - 60;
  return [
    about,
    latest.is_store_down &&
      h("p.note.bad", { role: "alert" }, "The store is down, so these are only this process's latest requests."),
    isCutShort && h("p.note.warn", null, `Only ${count(sums.retention_days, "day")} are kept (retention_days).`),
    sums && [
      tiles(sums.totals, sums.scope),
      chart(sums, (from, to) => change({ period: "", from, to })),
      byUser(sums, sums.periodName, (user) => change({ user })),
    ],
    requests(period),
  ];
}

function requests(period) {
  const { requests, has_more, stopped_at, now } = latest;
  // A longer list than this is slow to draw, so the period is moved back instead.
  const goBack = (to) => change({ period: "", from: period.since, to });
  const showOlder = () =>
    stopped_at || limit >= MOST_SHOWN ? goBack(stopped_at ?? requests[0].at) : change({}, Math.min(2 * limit, MOST_SHOWN));
  return h(
    "section.card",
    { key: "requests", "aria-label": "Requests" },
    h("div.card-head", null, h("h2", null, "Requests"), segments()),
    h(
      "div.filters",
      null,
      filter("words", "Find a request", "Any words, in any order"),
      filter("user", "User", "User", sums?.users.map((user) => user.name)),
      filter("key", "Key", "Key", sums?.keys),
      filter("tool", "Tool", "Tool, or git__*"),
    ),
    requests.toReversed().map((request) => row(withLengths(request, now))),
    !requests.length && !stopped_at && h("p.none", null, `No request matches in ${period.name}.`),
    stopped_at && h("p.none", null, `Searched back to ${day(stopped_at)}, ${clock(stopped_at)}.`),
    (has_more || stopped_at) && h("button.more", { onclick: showOlder }, "Show older requests"),
  );
}

function filter(name, label, placeholder, choices = []) {
  const oninput = (event) => change({ [name]: event.target.value });
  const props = { type: "search", value: wanted[name] ?? "", maxlength: 500, autocomplete: "off", list: `${name}-choices` };
  return [
    h("input", { ...props, oninput, placeholder, "aria-label": label }),
    h("datalist", { id: props.list }, choices.filter(Boolean).map((value) => h("option", { value }))),
  ];
}

function segments() {
  const choice = ([show, label]) =>
    h("button", { "aria-pressed": show === (wanted.show ?? ""), onclick: () => change({ show }) }, label);
  return h("div.segments", { role: "group", "aria-label": "Show" }, Object.entries(SHOWN).map(choice));
}

function row(request) {
  const called = [...new Set(request.parts.map((part) => part.tool).filter(Boolean))].join(", ");
  const approvers = [...new Set(request.parts.map((part) => part.approved_by).filter(Boolean))].join(", ");
  const rounds = request.parts.filter((part) => part.kind === "round").length;
  const about = [
    request.user ?? (request.key && `key ${request.key}`),
    request.model,
    rounds && count(rounds, "round"),
    request.calls && count(request.calls, "call"),
    approvers && `approved by ${approvers}`,
  ];
  const words = request.prompt || called || request.error || (rounds ? "A turn with no calls" : request.path || "A selection");
  const summary = [
    h("time.muted", null, h("span", null, clock(request.at)), h("span", null, day(request.at))),
    h(
      "span.what",
      null,
      h("span.words", { class: !request.prompt && called && "name" }, words),
      h("span.about", null, badge(DOORS[request.door] ?? request.door), visible(about.filter(Boolean).join(" · "))),
    ),
    h("span.outcome", null, outcomeBadge(outcomeOf(request))),
    strip(request),
    h("span.length", null, duration(request.length)),
  ];
  return disclosure("details.request", opened, request.serial, summary, () => timeline(request, opened));
}

function firstSteps(period) {
  const base = new URL(".", location.href).href;
  const door = (who, url) => h("div", null, h("dt", null, who), h("dd", null, h("code", null, url)));
  return empty(
    "activity",
    `Nothing has come through in ${period.name}`,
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
