// The link to the bridge: the credential, the requests, and the signal that the page needs drawing.

const STORED = "toolbridge.credential";

export const session = {
  /** The bridge's reason for turning us away, if it has. */
  refusal: null,
  isOffline: false,
  notice: null,
  redraw: () => {},
};

export function hasCredential() {
  return Boolean(sessionStorage.getItem(STORED));
}

export function useCredential(credential) {
  sessionStorage.setItem(STORED, credential);
}

export function signOut() {
  sessionStorage.removeItem(STORED);
  // Loading the page afresh also drops all that it has been told.
  history.replaceState(null, "", location.pathname);
  location.reload();
}

export function get(path, query = {}) {
  return request(`${path}?${new URLSearchParams(query)}`);
}

export function post(path, body) {
  return request(path, { method: "POST", body: JSON.stringify(body) });
}

async function request(path, options) {
  const credential = (sessionStorage.getItem(STORED) ?? "").replace(/[^ -~]/g, "?");
  const headers = { authorization: `Bearer ${credential}`, "content-type": "application/json" };
  let response, body;
  try {
    response = await fetch(`console/api/${path}`, { ...options, headers, cache: "no-store" });
    body = await response.json();
    session.isOffline = false;
  } catch {
    session.isOffline = true;
    throw new Error("The bridge does not answer.");
  }
  session.refusal = [401, 403].includes(response.status) ? body.error : null;
  if (!response.ok) throw new Error(body.error.message);
  return body;
}

/** Says how an action went, on the screen and to a screen reader. */
export function notify(text, tone = "good") {
  const notice = (session.notice = { text, tone });
  session.redraw();
  setTimeout(() => {
    if (session.notice === notice) session.notice = null;
    session.redraw();
  }, 6000);
}

/** Runs an action, with `name` in the set `busy` for as long as it takes. */
export async function act(busy, name, action) {
  if (busy.has(name)) return;
  busy.add(name);
  session.redraw();
  try {
    await action();
  } catch (error) {
    notify(error.message, "bad");
  }
  busy.delete(name);
  session.redraw();
}
