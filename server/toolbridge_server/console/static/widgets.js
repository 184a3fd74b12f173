// The small parts that several views share.

import { h } from "./dom.js";
import { session } from "./session.js";

const ICONS = {
  activity: "M3 12h4l3-7 4 14 3-7h4",
  held: "M12 3l8 3v6c0 4.5-3.2 7.8-8 9-4.8-1.2-8-4.5-8-9V6zM10 9v6M14 9v6",
  tools: "M4 4h6v6H4zM14 4h6v6h-6zM4 14h6v6H4zM17 13.5v7M13.5 17h7",
  servers: "M4 4h16v7H4zM4 13h16v7H4zM8 7.5h.01M8 16.5h.01",
  changes: "M12 4v8M8 8h8M8 18h8",
  search: "M11 4a7 7 0 100 14 7 7 0 000-14zM20 20l-4-4",
  theme: "M12 3a9 9 0 100 18 9 9 0 000-18zM12 3v18M12 8h7M12 12h9M12 16h7",
  restart: "M20 12a8 8 0 11-2.5-5.8L20 8.5M20 3.5v5h-5",
  chevron: "M9 6l6 6-6 6",
  close: "M6 6l12 12M18 6L6 18",
  check: "M5 12.5l4.5 4.5L19 7.5",
  run: "M7 5l12 7-12 7z",
};

const EFFECT_TONES = { read: "plain", write: "info", destructive: "bad" };

export function icon(name) {
  return h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": true }, h("path", { d: ICONS[name] }));
}

/** `tone` is good, bad, warn, info, pick or plain. */
export function badge(text, tone = "plain", title = null) {
  return h("span.badge", { class: tone, title }, text);
}

export function effectBadge(effect) {
  return badge(effect, EFFECT_TONES[effect]);
}

export function estimated() {
  return badge("estimate", "outline", "Worked out from the size of the definitions, not reported by a provider");
}

export function heading(title, about, ...controls) {
  const words = h("div", null, h("h1", { tabindex: -1 }, title), h("p.muted", null, about));
  return h("header.heading", null, words, controls);
}

export function empty(iconName, title, ...advice) {
  return h("div.empty", { key: "empty" }, icon(iconName), h("h2", null, title), advice);
}

/** A labelled block of a server's or a model's text. It can be scrolled from the keyboard. */
export function block(label, text, tone = null) {
  const body = h("pre", { tabindex: 0, class: tone, role: "group", "aria-label": label }, text);
  return h("div.block", { key: label }, h("h4", null, label), body);
}

/** A public name, with the server's part of it set back. */
export function toolName(name) {
  const [, server = "", own] = name.match(/^(.+?__)?(.*)$/s);
  return h("span.name", null, h("span.muted", null, server), own);
}

export function toolLink(name) {
  return h("a.chip", { href: linkTo("tools", { tool: name }) }, toolName(name));
}

export function linkTo(view, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return `#/${view}${given.size ? `?${given}` : ""}`;
}

/** Names and values, without those that have no value. */
export function facts(pairs) {
  const fact = ([name, value]) => value && h("div", null, h("dt", null, name), h("dd", null, value));
  return h("dl.facts", null, Object.entries(pairs).map(fact));
}

/** A <details> that is open while `key` is in the set `opened`, and is filled only then. */
export function disclosure(tag, opened, key, summary, content) {
  function onclick(event) {
    event.preventDefault();
    if (!opened.delete(key)) opened.add(key);
    session.redraw();
  }
  const open = opened.has(key);
  return h(tag, { key, open }, h("summary", { onclick }, icon("chevron"), summary), open && content());
}

export function meter(share, tone) {
  return h("span.meter", { class: tone, "--share": Math.min(share || 0, 1), "aria-hidden": true });
}
