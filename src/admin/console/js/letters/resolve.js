// Asks for a replay or a discard, and says if that was refused or had nothing to do.

/** @import { AlreadyResolved, Choice } from "../types.d.ts" */

import * as api from "../api.js";
import { ask } from "../dialog.js";
import { byId, html } from "../dom.js";
import { clock, count } from "../format.js";
import { explain, notice } from "../problem.js";
import { visible } from "../text.js";
import { requireActions, withToken } from "../token.js";
import { total } from "./replay.js";
import { resolutionText } from "./resolved.js";

/**
 * @typedef {{choice: Choice, description: string}} Target
 * @typedef {Record<"replay" | "discard", (target: Target) => Promise<void>>} Resolver
 */

const now = () => `${clock(Date.now())} UTC`;

/**
 * @param {string} verb
 * @param {AlreadyResolved} [letters]
 * @returns {HTMLElement}
 */
function nothingLeft(verb, letters = []) {
  const lines = letters.map((letter) => html("p", {}, visible(`${letter.id} was ${resolutionText(letter)}`)));
  return notice("warn", `Nothing was ${verb} at ${now()}, as that was already resolved.`, ...lines);
}

/**
 * @param {string} description
 * @returns {Promise<string | null>} The reason.
 */
function confirmDiscard(description) {
  return ask({
    title: `Discard ${description}?`,
    about: [
      notice("bad", "This cannot be undone.", html("p", {}, "The sink will never get what is discarded.")),
      html("p", { class: "quiet" }, "The reason is recorded with each letter."),
    ],
    label: "Reason",
    input: html("input", { name: "reason", autocomplete: "off", maxlength: 500, pattern: ".*\\S.*" }),
    submit: html("button", { class: "danger solid" }, "Discard for good"),
  });
}

/**
 * @param {() => Promise<void>} resolved Called after letters may have been resolved.
 * @returns {Resolver}
 */
export function resolver(resolved) {
  const outcome = byId("outcome");
  /** @type {HTMLElement | null} */
  let running = null;

  /** @param {HTMLElement} news */
  function tell(news) {
    outcome.replaceChildren(news);
    outcome.scrollIntoView({ block: "nearest" });
  }

  /**
   * @param {string} progress
   * @param {(token: string) => Promise<HTMLElement | null>} work Gives its report, if it has one.
   */
  async function run(progress, work) {
    try {
      const report = await withToken((token) => {
        running = notice("idle", progress);
        tell(running);
        return work(token);
      });
      if (report === null) outcome.replaceChildren();
      else tell(report);
    } catch (error) {
      const advice = html("p", {}, "Any letter that is still open is listed below.");
      tell(notice("bad", "That did not finish.", explain(api.problemOf(error)), advice));
    } finally {
      running = null;
    }
    await resolved();
  }

  /** One at a time, as in the process. A second press leads to the first one's progress. */
  function isFree() {
    if (running) outcome.focus();
    return running === null && requireActions();
  }

  return {
    async replay({ choice, description }) {
      if (!isFree()) return;
      const skips = byId("skip-superseded").matches(":checked");
      await run(`Asked to replay ${description}.`, async (token) => {
        const replayed = await api.replay(choice, skips, token);
        return total(replayed) === 0 ? nothingLeft("replayed", replayed.already_resolved) : null;
      });
    },
    async discard({ choice, description }) {
      const reason = isFree() ? await confirmDiscard(description) : null;
      if (reason === null) return;
      await run(`Discarding ${description}…`, async (token) => {
        const { discarded, already_resolved } = await api.discard(choice, reason, token);
        if (discarded === 0) return nothingLeft("discarded", already_resolved);
        return notice("good", `Discarded ${count(discarded, "letter")} at ${now()}.`);
      });
    },
  };
}
