// The admin token: asked for when it is first needed, and held by this page alone, until it is reloaded.

import { problemOf } from "./api.js";
import { ask, openDialog } from "./dialog.js";
import { byId, html, show } from "./dom.js";
import { notice } from "./problem.js";

const forget = byId("forget-token");
/** @type {string | null} */
let token = null;
let configured = true;

/** @param {string | null} accepted */
function keep(accepted) {
  token = accepted;
  show(forget, token !== null);
}

forget.addEventListener("click", () => keep(null));

/** @param {boolean} actions Whether the process has a token at all. */
export function setConfigured(actions) {
  configured = actions;
}

/**
 * Says how to turn the actions on, if they are off.
 * @returns {boolean}
 */
export function requireActions() {
  if (configured) return true;
  openDialog(
    "Actions are off",
    "question",
    html("p", {}, "Pausing, replaying, discarding and seeing a row need a token, and this process has none. Add one:"),
    html("pre", {}, `[admin]\ntoken = "\${ADMIN_TOKEN}"`),
    html("p", {}, "Set the variable to a long random text, and restart deltafan:"),
    html("pre", {}, "export ADMIN_TOKEN=$(openssl rand -hex 32)"),
  );
  return false;
}

/**
 * @param {boolean} refused
 * @returns {Promise<string | null>}
 */
function askForToken(refused) {
  // A header can carry nothing else.
  const ascii = { pattern: "\\s*[!-~]+\\s*", title: "ASCII without spaces" };
  return ask({
    title: "Enter the admin token",
    about: [
      refused ? notice("bad", "deltafan refused that token.") : null,
      html(
        "p",
        {},
        "It is the value of ",
        html("code", {}, "admin.token"),
        ". Only this tab keeps it, until a reload.",
      ),
    ],
    label: "Token",
    input: html("input", { type: "password", name: "token", autocomplete: "off", ...ascii }),
    submit: html("button", { class: "primary" }, "Continue"),
  });
}

/**
 * Makes a call that needs the token, and asks for that until deltafan accepts it.
 * @template T
 * @param {(token: string) => Promise<T>} call
 * @returns {Promise<T | null>} Null if nothing was done.
 */
export async function withToken(call) {
  if (!requireActions()) return null;
  for (let refused = false; ; refused = true) {
    const candidate = token ?? (await askForToken(refused));
    if (candidate === null) return null;
    keep(candidate);
    try {
      return await call(candidate);
    } catch (error) {
      if (problemOf(error).code !== "token") throw error;
      keep(null);
    }
  }
}
