// Replay and discard, and the report of how they went.

/** @import { Choice, Replayed } from "../types.d.ts" */

import * as api from "../api.js";
import { ask } from "../dialog.js";
import { byId, html } from "../dom.js";
import { clock, count, number } from "../format.js";
import { explain, notice } from "../problem.js";
import { requireActions, withToken } from "../token.js";

/**
 * @typedef {{choice: Choice, description: string}} Target
 * @typedef {Record<"replay" | "discard", (target: Target) => Promise<void>>} Resolver
 */

const now = () => `${clock(Date.now())} UTC`;

/**
 * Letters that failed alike are reported once.
 * @param {Replayed["errors"]} errors
 * @returns {HTMLElement[]}
 */
function distinct(errors) {
  const byText = new Map(errors.map((error) => [JSON.stringify([error.sink, error.code, error.message]), error]));
  return [...byText.values()].map((error) => explain({ ...error, message: `${error.sink}: ${error.message}` }));
}

/**
 * @param {string} description
 * @param {Replayed} replayed
 * @returns {HTMLElement}
 */
function replayReport(description, { delivered, superseded, filtered, failed, unfinished, errors }) {
  const outcomes = [
    `${number(delivered)} delivered`,
    superseded > 0 && `${number(superseded)} superseded by a newer change`,
    filtered > 0 && `${number(filtered)} now left out by the sink's rules`,
    failed > 0 && `${number(failed)} failed again`,
    unfinished > 0 && `${number(unfinished)} unfinished`,
  ];
  const title = `Replay of ${description}, at ${now()}: ${outcomes.filter(Boolean).join(", ")}.`;
  if (failed + unfinished === 0 && errors.length === 0) return notice("good", title);
  return notice("warn", title, html("p", {}, "Those that were not resolved stay open."), ...distinct(errors));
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
   * @param {(token: string) => Promise<HTMLElement>} work Gives its report.
   */
  async function run(progress, work) {
    try {
      const report = await withToken((token) => {
        running = notice("idle", progress);
        tell(running);
        return work(token);
      });
      if (report === null) return outcome.replaceChildren();
      tell(report);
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
      await run(`Replaying ${description}…`, async (token) =>
        replayReport(description, await api.replay(choice, skips, token)),
      );
    },
    async discard({ choice, description }) {
      const reason = isFree() ? await confirmDiscard(description) : null;
      if (reason === null) return;
      await run(`Discarding ${description}…`, async (token) =>
        notice("good", `Discarded ${count(await api.discard(choice, reason, token), "letter")} at ${now()}.`),
      );
    },
  };
}
