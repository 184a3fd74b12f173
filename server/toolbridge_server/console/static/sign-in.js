// The way in: a printed token, an admin key, or the company's own sign-in.

import { h } from "./dom.js";
import { beginSignIn, hasCredential, session, useCredential } from "./session.js";

const code = (text) => h("code", null, text);
const WAYS = {
  token_needed: {
    label: "Link or token",
    advice: () => ["Open the link that ", code("toolbridge serve"), " printed, or paste it here. It changes at each start."],
  },
  admin_key_needed: {
    label: "Admin key",
    advice: () => ["Give ", code("TOOLBRIDGE_KEY"), ", or a key with ", code('"admin": true'), " in the config."],
  },
  admin_token_needed: {
    label: "Admin key or token",
    advice: () => ["Paste an admin's token or key. With ", code("auth.client_id"), " set, admins can sign in here."],
  },
  sign_in_needed: {
    label: "Or an admin key or token",
    advice: () => "Sign in with an account that is in an admin group.",
  },
};

/** The page for somebody who is not let in. `retry` asks the bridge again. */
export function signInPage(brand, retry) {
  const { refusal, way, signInProblem } = session;
  const { label, advice } = WAYS[way] ?? WAYS.admin_key_needed;
  const canSignIn = way === "sign_in_needed";
  async function onsubmit(event) {
    event.preventDefault();
    useCredential(event.target.elements.credential.value.trim().replace(/^.*#token=/, ""));
    await retry();
  }
  const refused = Object.hasOwn(WAYS, refusal.code) ? "That does not open it." : refusal.message;
  const problem = signInProblem ?? (hasCredential() && refused);
  const field = { id: "credential", type: "password", required: true, autofocus: !canSignIn, autocomplete: "off" };
  return h(
    "main.sign-in",
    null,
    h(
      "form.card",
      { onsubmit },
      brand,
      h("h1", null, "Open the console"),
      h("p.muted", null, advice()),
      canSignIn && h("button.primary", { type: "button", onclick: beginSignIn }, "Sign in"),
      h("label", { for: "credential" }, label),
      h("input", field),
      problem && h("p.note.bad", { role: "alert" }, problem),
      h(canSignIn ? "button" : "button.primary", null, "Open"),
    ),
  );
}
