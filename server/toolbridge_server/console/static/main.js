// The frame: navigation, the theme, the keyboard, and asking the bridge for news every second.

import * as activity from "./activity.js";
import * as changes from "./changes.js";
import { h, patch } from "./dom.js";
import * as held from "./held.js";
import * as servers from "./servers.js";
import { finishSignIn, session, signOut, useCredential } from "./session.js";
import { signInPage } from "./sign-in.js";
import * as tools from "./tools.js";
import { icon, linkTo } from "./widgets.js";

const VIEWS = { activity, held, tools, servers, changes };
const POLL_MS = 1000;
const THEME = "toolbridge.theme";

let current = "activity";
let hasLoaded = false;

session.redraw = () => {
  const waiting = held.alerts();
  document.title = `${waiting ? `(${waiting}) ` : ""}${VIEWS[current].title} · toolbridge`;
  patch(document.getElementById("app"), session.refusal ? signInPage(brand(), poll) : hasLoaded && frame());
};

function frame() {
  const { notice, isOffline } = session;
  const refused = servers.configProblem();
  const lost = "The bridge does not answer. This is what it last said; the page keeps trying.";
  return [
    h(
      "header.side",
      null,
      brand(),
      h("nav", { "aria-label": "Views" }, Object.entries(VIEWS).map(navigationLink)),
      h(
        "div.side-foot",
        null,
        h("span.pulse", { class: isOffline ? "bad" : "good" }, isOffline ? "Offline" : "Live"),
        h("button.link", { onclick: signOut }, "Sign out"),
        h("button.quiet", { onclick: switchTheme, "aria-label": "Switch between light and dark" }, icon("theme")),
      ),
    ),
    h(
      "main",
      { key: current },
      isOffline && h("p.note.bad", { role: "alert" }, lost),
      refused && h("p.note.bad", { role: "alert" }, `The saved config was refused, so the last good one is in use. ${refused}`),
      VIEWS[current].draw(),
    ),
    h("div.toasts", { role: "status" }, notice && h("p.note", { class: notice.tone }, notice.text)),
  ];
}

function brand() {
  return h("div.brand", null, h("img", { src: "console/static/icon.svg", alt: "" }), "toolbridge");
}

function navigationLink([name, view], place) {
  const alerts = view.alerts?.();
  const props = { href: linkTo(name), "aria-current": name === current && "page", "aria-keyshortcuts": place + 1 };
  const mark = alerts ? h("span.alerts", { class: name }, alerts) : h("kbd", { "aria-hidden": true }, place + 1);
  return h("a", props, icon(name), h("span", null, view.title), mark);
}

function switchTheme() {
  const root = document.documentElement;
  const isDark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem(THEME, (root.dataset.theme = isDark ? "light" : "dark"));
}

function followAddress() {
  const token = location.hash.match(/^#token=(.+)/)?.[1];
  if (token) {
    useCredential(token);
    history.replaceState(null, "", linkTo(current));
  }
  const [path, query] = location.hash.slice(2).split("?");
  const before = current;
  current = Object.hasOwn(VIEWS, path) ? path : "activity";
  VIEWS[current].open?.(Object.fromEntries(new URLSearchParams(query)));
  session.redraw();
  if (current !== before) {
    scrollTo(0, 0);
    document.querySelector("main h1")?.focus();
  }
  return poll();
}

async function poll() {
  // The other views' news is wanted too, for the counts beside their names.
  await Promise.allSettled([held, servers, changes, ...(current === "activity" ? [activity] : [])].map((view) => view.refresh()));
  if (current === "tools" && !session.refusal) tools.refresh();
  hasLoaded = true;
  session.redraw();
}

function onKey(event) {
  // In a tool's form, a key that misses its field must not take the form away.
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, textarea, select, form")) return;
  const view = Object.keys(VIEWS)[event.key - 1];
  if (view) location.hash = linkTo(view);
  if (event.key === "/") {
    event.preventDefault();
    if (current !== "tools") {
      history.pushState(null, "", linkTo("tools"));
      followAddress();
    }
    document.getElementById("query")?.focus();
  }
}

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
addEventListener("hashchange", followAddress);
addEventListener("keydown", onKey);
await finishSignIn();
await followAddress();
for (let tick = 1; ; tick += 1) {
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  // A hidden tab still asks now and then, so that its title can say that a call is waiting.
  if (!session.refusal && (!document.hidden || tick % 5 === 0)) await poll();
}
