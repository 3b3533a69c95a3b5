// An error, the same wherever it appears: its code, what happened, and what to do.

/** @import { Problem } from "./types.d.ts" */

import { html } from "./dom.js";
import { longText } from "./text.js";

/** @typedef {"good" | "warn" | "bad" | "idle"} Tone */

/**
 * @param {Problem} problem
 * @returns {HTMLElement}
 */
export function explain({ code, message, fix, origin }) {
  return html(
    "div",
    { class: "problem" },
    html("code", { class: "code" }, code),
    longText(message, "prose"),
    origin ? html("strong", {}, "At") : null,
    origin ? longText(origin, "value") : null,
    fix ? html("strong", {}, "Fix") : null,
    fix ? longText(fix, "prose fix") : null,
  );
}

/**
 * @param {Tone} tone
 * @param {string} title
 * @param {Node[]} details
 * @returns {HTMLElement}
 */
export function notice(tone, title, ...details) {
  return html("div", { class: "notice", "data-tone": tone }, html("p", { class: "title" }, title), ...details);
}

/** @type {WeakMap<Element, string>} */
const reported = new WeakMap();

/**
 * Keeps `slot` showing the problem, or empty. An unchanged one is left alone, to be selected and copied.
 * @param {HTMLElement} slot
 * @param {Problem | null} problem
 * @param {string} [title] Makes it a notice.
 */
export function report(slot, problem, title) {
  const key = JSON.stringify(problem && [title, problem.code, problem.message, problem.fix, problem.origin]);
  if (reported.get(slot) === key) return;
  reported.set(slot, key);
  if (problem) slot.replaceChildren(title ? notice("bad", title, explain(problem)) : explain(problem));
  else slot.replaceChildren();
}
