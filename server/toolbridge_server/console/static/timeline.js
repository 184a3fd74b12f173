// One request, opened: its selection, rounds and calls on a shared time axis.

import { h } from "./dom.js";
import { count, duration, indented, number, short, visible } from "./format.js";
import { badge, block, disclosure, facts, linkTo, toolLink, toolName } from "./widgets.js";

const OUTCOMES = {
  running: ["running", "info"],
  error: ["failed", "bad"],
  trouble: ["call failed", "warn"],
  invalid: ["invalid", "warn"],
  unknown: ["outcome unknown", "bad"],
  held: ["held", "warn"],
  refused: ["refused", "plain"],
  cancelled: ["cancelled", "plain"],
};
const OWN_TOOLS = ["search_tools", "call_tool", "read_result", "read_resource", "run_script"];
const PARTS = { selection, round, call };

export function outcomeBadge(outcome) {
  return OUTCOMES[outcome] && badge(...OUTCOMES[outcome]);
}

/** How a request went, taking its calls into account. */
export function outcomeOf(request) {
  if (request.outcome !== "ok") return request.outcome;
  const outcomes = request.parts.filter((part) => part.kind === "call").map((part) => part.outcome);
  return (
    ["held", "refused"].find((each) => outcomes.includes(each)) ??
    (outcomes.some((each) => each !== "ok") ? "trouble" : "ok")
  );
}

/** Gives whatever is still running a length up to `now`. */
export function withLengths(request, now) {
  const reached = Math.max(0.0001, ...request.parts.map((part) => part.start + part.seconds));
  const length = request.is_unfinished ? reached : (request.seconds ?? now - request.at);
  const parts = request.parts.map((part) => ({ ...part, length: part.seconds ?? Math.max(length - part.start, 0) }));
  return { ...request, length, parts };
}

/** The whole request in one line. */
export function strip(request, parts = request.parts) {
  const span = (part) =>
    h("i", {
      class: `${part.kind} ${part.outcome}`,
      "--from": part.start / request.length,
      "--share": part.length / request.length,
    });
  return h("span.strip", { "aria-hidden": true }, parts.map(span));
}

export function timeline(request, opened) {
  let rounds = 0;
  const rows = nested(request.parts).map((part, place) => {
    const { label, brief, details } = PARTS[part.kind](part, request, (rounds += part.kind === "round"));
    const summary = [
      h("span.label", null, h("i.dot", { class: part.kind }), label, outcomeBadge(part.outcome)),
      h("span.brief", null, brief),
      strip(request, [part]),
      h("span.length", null, duration(part.length)),
    ];
    const content = () => h("div.details", null, details(), part.error && block("Error", part.error, "bad"));
    const tag = `details.part.${part.kind}${part.isInner ? ".inner" : ""}`;
    return disclosure(tag, opened, `${request.serial}.${part.serial ?? place}`, summary, content);
  });
  const { saving, tokens } = request;
  return h(
    "div.timeline",
    null,
    request.error && h("p.note.bad", null, request.error),
    request.is_unfinished &&
      h("p.note.warn", null, "This request has not ended: it runs in another process, or its process was killed."),
    request.prompt && request.parts[0]?.kind !== "selection" && block("The user said", request.prompt, "prose"),
    rows,
    request.parts_left_out > 0 && h("p.none", null, `${count(request.parts_left_out, "more step")} not kept.`),
    facts({
      "Request id": h("code", null, request.id),
      Status: request.status,
      Key: request.key,
      User: request.user && visible(request.user),
      Client: request.client,
      Conversation: request.conversation,
      "Tokens reported": tokens && usage(tokens),
      "For tools, estimated": saving?.everything && `${number(saving.billed)} against ${number(saving.everything)}`,
    }),
  );
}

/** The parts in order, with the calls that a script made under it. */
function nested(parts) {
  const serials = new Set(parts.map((part) => part.serial));
  const byParent = Map.groupBy(parts, (part) => (part.parent && serials.has(part.parent) ? part.parent : null));
  const under = (serial) =>
    (byParent.get(serial) ?? []).flatMap((part) => [{ ...part, isInner: serial !== null }, ...under(part.serial ?? "")]);
  return under(null);
}

function selection(part, request) {
  const defined = part.defined.filter((name) => !OWN_TOOLS.includes(name));
  const now = new Set([...OWN_TOOLS, ...part.defined, ...part.described]);
  const earlier = part.offered.filter((name) => !now.has(name)).sort();
  const rest = Math.max(part.available - defined.length - part.described.length - earlier.length, 0);
  const group = (title, names) =>
    names.length > 0 && h("div.block", null, h("h4", null, title), h("div.chips", null, names.map(toolLink)));
  const details = () => [
    request.prompt && block("The user said", request.prompt, "prose"),
    group("Sent as definitions", defined),
    group("Added as one-line signatures", part.described),
    group("Described in earlier turns", earlier),
    h(
      "p.muted",
      null,
      rest > 0 && `The other ${number(rest)} are a search away. `,
      `All ${number(part.available)} would be about ${short(part.available_tokens)} tokens. `,
      request.prompt &&
        h("a", { href: linkTo("tools", { query: request.prompt.slice(0, 1000) }) }, "See the scores for these words"),
    ),
  ];
  const offered = `${count(defined.length, "definition")} and ${count(part.described.length, "signature")}`;
  return { label: "Selection", brief: `${offered}, of ${count(part.available, "tool")}`, details };
}

function round(part, request, place) {
  const details = () => [
    part.text && block("The model said", part.text, "prose"),
    facts({
      Model: part.model,
      Tokens: part.tokens ? usage(part.tokens) : "not reported",
      "Asked for": part.asked_for?.join(", "),
      Ended: part.cut_off && "at the token limit",
    }),
  ];
  const asked = part.asked_for?.length > 0 && `Asks for ${count(part.asked_for.length, "call")}`;
  return { label: `Model, round ${place}`, brief: part.text?.slice(0, 200) || asked || part.error, details };
}

function call(part, request) {
  const details = () => [
    h(
      "div.pair",
      null,
      part.arguments == null
        ? h("p.muted", null, "A read's arguments are stored only with history.payloads.")
        : block("Arguments", visible(indented(part.arguments))),
      part.result && block("Result", indented(part.result), part.outcome !== "ok" && "bad"),
    ),
    facts({
      "Approved by": part.approved_by && visible(part.approved_by),
      "Refused by": part.refused_by && visible(part.refused_by),
    }),
    part.server &&
      h("p.muted", null, howOffered(part, request), h("a", { href: linkTo("tools", { tool: part.tool }) }, "Open this tool")),
  ];
  const label = [toolName(part.tool), part.is_write && badge("write", "info")];
  return { label, brief: h("span.name", null, visible(part.arguments?.slice(0, 200) ?? "")), details };
}

function howOffered({ tool, start, parent }, request) {
  if (parent) return "A script called it. ";
  const chosen = request.parts.find((part) => part.kind === "selection");
  if (!chosen) return null;
  if (chosen.defined.includes(tool)) return "The model had its definition. ";
  if (chosen.described.includes(tool)) return "The model had its signature. ";
  if (chosen.offered.includes(tool)) return "An earlier turn had described it. ";
  const wasFound = (part) => part.tool === "search_tools" && part.start < start && part.result.includes(tool);
  return request.parts.some(wasFound) ? "The model found it by a search. " : "Selection had not offered it. ";
}

function usage({ input, cache_read, output }) {
  return `${number(input)} in${cache_read ? ` (${number(cache_read)} cached)` : ""}, ${number(output)} out`;
}
