// The link to the bridge: the credential, the requests, and the signal that the page needs drawing.

const STORED = "toolbridge.credential";
const REFRESH = "toolbridge.refresh";
const ATTEMPT = "toolbridge.sign-in";

export const session = {
  /** The bridge's reason for turning us away, if it has. */
  refusal: null,
  /** What the bridge asks of somebody who brings no credential. */
  way: null,
  signInProblem: null,
  isOffline: false,
  notice: null,
  redraw: () => {},
};

export function hasCredential() {
  return Boolean(sessionStorage.getItem(STORED));
}

export function useCredential(credential, refreshToken) {
  sessionStorage.setItem(STORED, credential);
  sessionStorage.setItem(REFRESH, refreshToken ?? "");
  session.signInProblem = null;
}

/** Sends the browser to the issuer, which sends it back to this page. */
export async function beginSignIn() {
  try {
    const { url, ...secrets } = await postToSignIn("", {});
    sessionStorage.setItem(ATTEMPT, JSON.stringify({ ...secrets, view: location.hash }));
    location.assign(url);
  } catch (error) {
    session.signInProblem = error.message;
    session.redraw();
  }
}

/** Takes up the issuer's answer, if the address has one to a sign-in that this tab began. */
export async function finishSignIn() {
  const answer = Object.fromEntries(new URLSearchParams(location.search));
  const attempt = JSON.parse(sessionStorage.getItem(ATTEMPT));
  if (!attempt || answer.state !== attempt.state) return;
  sessionStorage.removeItem(ATTEMPT);
  history.replaceState(null, "", location.pathname + attempt.view);
  try {
    if (answer.error) throw new Error(`The issuer refused the sign-in: ${answer.error_description ?? answer.error}`);
    await redeem({ code: answer.code, verifier: attempt.verifier });
  } catch (error) {
    session.signInProblem = error.message;
  }
}

async function redeem(grant) {
  const { token, refresh_token } = await postToSignIn("/token", grant);
  useCredential(token, refresh_token ?? grant.refresh_token);
}

async function postToSignIn(path, body) {
  const response = await fetch(`console/sign-in${path}`, { method: "POST", body: JSON.stringify(body) });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error.message);
  return answer;
}

let renewal = null;

/** Says whether there is a newer token than `expired`. Requests share a renewal: a refresh token may work only once. */
async function renew(expired) {
  const refresh_token = sessionStorage.getItem(REFRESH);
  if (refresh_token && storedCredential() === expired) {
    renewal ??= redeem({ refresh_token })
      .catch(() => sessionStorage.removeItem(REFRESH))
      .finally(() => (renewal = null));
    await renewal;
  }
  return storedCredential() !== expired;
}

function storedCredential() {
  return (sessionStorage.getItem(STORED) ?? "").replace(/[^ -~]/g, "?");
}

export function signOut() {
  sessionStorage.clear();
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

async function request(path, options, mayRenew = true) {
  const credential = storedCredential();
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
  if (response.status === 401 && mayRenew && (await renew(credential))) return request(path, options, false);
  const isRefused = [401, 403].includes(response.status);
  if (isRefused) session.way = await wayIn(body.error);
  session.refusal = isRefused ? body.error : null;
  if (!response.ok) throw new Error(body.error.message);
  return body;
}

/** A refusal of a credential does not say what else would do, but that of a request without one does. */
async function wayIn(refusal) {
  if (refusal.code.endsWith("_needed")) return refusal.code;
  return (await (await fetch("console/api/servers", { cache: "no-store" })).json()).error.code;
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
