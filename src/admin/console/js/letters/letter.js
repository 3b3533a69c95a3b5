// One dead letter in full, in a dialog.

/** @import { Letter } from "../types.d.ts" */
/** @import { Resolver } from "./resolve.js" */

import * as api from "../api.js";
import { openDialog } from "../dialog.js";
import { button, html } from "../dom.js";
import { capital, moment, number } from "../format.js";
import { notice } from "../problem.js";
import { longText, visible } from "../text.js";
import { withToken } from "../token.js";
import { change } from "./change.js";

/** @type {(term: string, text: string) => HTMLElement} */
const fact = (term, text) => html("div", {}, html("dt", {}, term), html("dd", {}, visible(text)));

/**
 * @param {string} cause deltafan's line, and after it what the destination said.
 * @returns {HTMLElement[]}
 */
function causeOf(cause) {
  const [ours = "", ...lines] = cause.split("\n");
  const theirs = lines.join("\n");
  return [
    html("p", {}, longText(ours, "prose")),
    ...(theirs ? [html("h3", {}, "The destination said"), html("blockquote", {}, longText(theirs, "value"))] : []),
  ];
}

/**
 * @param {NonNullable<Letter["resolution"]>} resolution
 * @returns {HTMLElement}
 */
function resolved({ action, by, reason, at }) {
  const detail = html("p", {}, visible(`By ${by}, at ${moment(at)}${reason ? `: ${reason}` : "."}`));
  return notice("idle", `This letter is no longer open. It was ${action}.`, detail);
}

/**
 * @param {string} id
 * @param {Resolver} resolver
 */
export async function openLetter(id, resolver) {
  const json = await withToken((token) => api.letter(id, token));
  if (json === null) return;
  /** @type {Letter} */
  const letter = JSON.parse(json);
  const target = { choice: { ids: [id] }, description: `the letter ${id}` };
  /** @type {(action: Resolver["replay"]) => () => Promise<void>} */
  const closeAnd = (action) => () => {
    dialog.close();
    return action(target);
  };

  const facts = html(
    "dl",
    { class: "facts" },
    fact("Sink", letter.sink),
    fact("Code", letter.code),
    fact("Failed", moment(letter.failed_at)),
    fact("Attempts", number(letter.attempts)),
    fact("Read from", letter.origin),
  );
  const actions = html(
    "div",
    { class: "actions" },
    button("Replay", closeAnd(resolver.replay), { class: "primary" }),
    button("Discard…", closeAnd(resolver.discard), { class: "danger" }),
  );
  const subject = letter.message ? `${capital(letter.message.data.op)} · ${letter.table}` : "The record";
  const dialog = openDialog(
    `Dead letter ${id}`,
    "letter",
    facts,
    html("h3", {}, "Cause"),
    ...causeOf(letter.cause),
    ...(letter.first_cause ? [html("h3", {}, "Cause before a replay"), ...causeOf(letter.first_cause)] : []),
    html("h3", {}, visible(subject)),
    ...change(letter, json),
    letter.resolution ? resolved(letter.resolution) : actions,
  );
}
