// The search for a row or a message, and what became of its changes in each sink.

/** @import { Child } from "./dom.js" */
/** @import { Tone } from "./problem.js" */
/** @import { Fate, Letter, Traced } from "./types.d.ts" */

import * as api from "./api.js";
import { openDialog } from "./dialog.js";
import { button, byId, html } from "./dom.js";
import { capital, moment, number } from "./format.js";
import { resolutionText } from "./letters/resolved.js";
import { explain, notice } from "./problem.js";
import { visible } from "./text.js";
import { withToken } from "./token.js";

const LETTER_ID = /^[0-9a-f]{16}$/i;
/** A word may have parts in quotes, as in a shell. */
const WORD = /(?:[^\s"]|"[^"]*")+/g;
const MOST_SHOWN = 200;

/** @typedef {(id: string) => Promise<void>} OpenLetter */

/**
 * @param {Fate} fate
 * @param {OpenLetter} open
 * @returns {[Tone, ...Child[]]}
 */
function describe(fate, open) {
  switch (fate.fate) {
    case "delivered":
      return ["good", "as ", html("code", {}, visible(fate.id)), ", by today's rules"];
    case "filtered":
      return ["idle", "by ", html("code", {}, fate.rule), ", by today's rules"];
    case "resent":
      return ["idle", "Debezium had sent it before"];
    case "dead_letter": {
      const label = { class: "link", "aria-label": `Open letter ${fate.letter}` };
      const link = button(html("code", {}, fate.letter), () => open(fate.letter), label);
      const state = fate.resolution ? resolutionText(fate.resolution) : `open: ${fate.summary}`;
      return [fate.resolution ? "idle" : "bad", link, " ", visible(state)];
    }
    case "waiting": {
      const place = fate.distance === 0 ? "first in line" : `${number(fate.distance)} behind ${fate.behind}`;
      return ["warn", visible(`${place}; the sink is ${fate.state}`)];
    }
    default:
      return ["idle", visible(fate.reason)];
  }
}

/**
 * @param {Traced} change
 * @param {OpenLetter} open
 * @returns {HTMLElement}
 */
function changeSection({ origin, table, op, committed_at, sinks }, open) {
  const rows = Object.entries(sinks).map(([sink, fate]) => {
    const [tone, ...details] = describe(fate, open);
    const word = html("td", { class: "word" }, capital(fate.fate.replace("_", " ")));
    return html("tr", { "data-tone": tone }, html("th", { scope: "row" }, sink), word, html("td", {}, ...details));
  });
  const what = op && committed_at ? [capital(op), table, moment(committed_at)] : ["An undecodable record", table];
  const title = html("h3", {}, visible([...what, origin].join(" · ")));
  return html("section", {}, title, html("table", { class: "fates" }, html("tbody", {}, ...rows)));
}

/** @param {OpenLetter} openLetter */
export function searchForm(openLetter) {
  const [input, outcome] = [byId("query"), byId("search-outcome")];
  /** @type {(error: unknown) => void} */
  const fail = (error) => outcome.replaceChildren(notice("bad", "The search failed.", explain(api.problemOf(error))));

  /**
   * @param {string} text
   * @param {string} token
   */
  async function search(text, token) {
    outcome.replaceChildren(notice("idle", "Reading Kafka…"));
    let query = (text.match(WORD) ?? []).map((word) => word.replaceAll('"', ""));
    if (LETTER_ID.test(text)) {
      /** @type {Letter} */
      const { message } = JSON.parse(await api.letter(text, token));
      outcome.replaceChildren();
      if (!message) return openLetter(text);
      query = [message.id];
    }
    const { changes, cut_off } = await api.trace(query, token);
    const gone = cut_off ? [html("p", {}, visible(`Kafka no longer has the records before ${cut_off}.`))] : [];
    const advice = html("p", {}, "Write each value as a message does. A column that every sink hides finds nothing.");
    outcome.replaceChildren(changes.length === 0 ? notice("warn", "No such change was found.", advice, ...gone) : "");
    if (changes.length === 0) return;
    /** @type {OpenLetter} */
    const open = (id) => {
      dialog.close();
      return openLetter(id).catch(fail);
    };
    const rest = changes.length - MOST_SHOWN;
    const older =
      rest > 0 ? html("p", {}, `${number(rest)} older changes are left out; the command shows them.`) : null;
    const sections = changes.slice(-MOST_SHOWN).map((change) => changeSection(change, open));
    const dialog = openDialog(`Trace of ${text}`, "letter trace", ...gone, older, ...sections);
  }

  byId("search").addEventListener("submit", (event) => {
    event.preventDefault();
    if (input instanceof HTMLInputElement) withToken((token) => search(input.value.trim(), token)).catch(fail);
  });
}
