// One sink's letters with one error code, and the pages that list them.

/** @import { Row } from "../dom.js" */
/** @import { Cause, ListedLetter } from "../types.d.ts" */
/** @import { Resolver, Target } from "./resolve.js" */

import * as api from "../api.js";
import { button, disclosure, enable, html, keyedList, show } from "../dom.js";
import { count, moment, number } from "../format.js";
import { report } from "../problem.js";
import { visible, write } from "../text.js";
import { openLetter } from "./letter.js";

const PAGE_SIZE = 20;

/**
 * @param {ListedLetter} letter
 * @param {(id: string) => Promise<void>} open
 * @returns {Row<ListedLetter>}
 */
function letterRow({ id, failed_at, origin, summary }, open) {
  const view = async () => {
    enable(link, false);
    await open(id);
    enable(link, true);
  };
  const link = button(html("code", {}, id), view, { class: "link", "aria-label": `Open letter ${id}` });
  const cells = [link, moment(failed_at), html("code", {}, visible(origin)), html("p", {}, visible(summary))];
  return { element: html("tr", {}, ...cells.map((cell) => html("td", {}, cell))), update() {} };
}

/**
 * New letters do not push the page along while it is read; a button brings them in.
 * @param {Cause} cause
 * @param {Resolver} resolver
 * @returns {Row<Cause> & {load: () => Promise<void>}}
 */
function pages(cause, resolver) {
  let [skip, total, known] = [0, 0, cause.count];
  const [body, range, failure] = [html("tbody"), html("span", { role: "status" }), html("div", { role: "alert" })];
  const showRows = keyedList(
    body,
    (/** @type {ListedLetter} */ { id }) => id,
    (letter) => letterRow(letter, open),
  );
  const back = [button("Newest", () => load(0)), button("Newer", () => load(skip - PAGE_SIZE))];
  const on = [button("Older", () => load(skip + PAGE_SIZE)), button("Oldest", () => load(total))];
  const fresh = button("", () => load(0), { class: "link" });
  const titles = ["Letter", "Failed", "Read from", "Cause"].map((title) => html("th", { scope: "col" }, title));
  const table = html("table", {}, html("thead", {}, html("tr", {}, ...titles)), body);
  const pager = html("div", { class: "pager" }, range, fresh, html("div", { class: "actions" }, ...back, ...on));
  const element = html("div", { class: "pages" }, failure, table, pager);

  /** @param {string} id */
  async function open(id) {
    report(failure, null);
    await openLetter(id, resolver).catch((error) =>
      report(failure, api.problemOf(error), "Could not open the letter."),
    );
  }

  /** @param {number} wanted */
  async function load(wanted) {
    const lastPage = Math.max(0, Math.ceil(known / PAGE_SIZE) - 1) * PAGE_SIZE;
    const from = Math.min(Math.max(0, wanted), lastPage);
    try {
      const page = await api.letters(cause, from, PAGE_SIZE);
      // Rows are only ever appended, so newer letters need a fresh list.
      if (from !== skip || page.total > total) showRows([]);
      [skip, total] = [from, page.total];
      showRows(page.letters);
      write(range, `${number(Math.min(skip + 1, total))}–${number(skip + page.letters.length)} of ${number(total)}`);
      for (const control of back) enable(control, skip > 0);
      for (const control of on) enable(control, skip + PAGE_SIZE < total);
      show(fresh, false);
      report(failure, null);
    } catch (error) {
      report(failure, api.problemOf(error), "Could not list the letters.");
    }
  }

  return {
    element,
    load: () => load(0),
    update(latest) {
      const shrank = latest.count < known;
      known = latest.count;
      write(fresh, `Show ${count(known - total, "new letter")}`);
      show(fresh, total > 0 && known > total);
      if (shrank && !element.hidden) load(skip);
    },
  };
}

/**
 * @param {Cause} cause
 * @returns {Target} The letters that the operator has seen counted, and no later ones.
 */
function targetOf({ sink, code, count: letters, summaries, through }) {
  const mixed = summaries > 1 ? `, which have ${number(summaries)} different causes` : "";
  return {
    choice: { sink, code, through },
    description: `${count(letters, "letter")} of ${sink} with ${code}${mixed}`,
  };
}

/**
 * @param {Cause} cause
 * @param {Resolver} resolver
 * @returns {Row<Cause>}
 */
export function causeCard(cause, resolver) {
  let shown = cause;
  const list = pages(cause, resolver);
  const [total, summary, period] = [html("span"), html("p", { class: "clamped" }), html("p", { class: "quiet" })];
  const opener = disclosure(total, list.element, list.load);
  const replay = button("Replay", () => resolver.replay(targetOf(shown)), { class: "primary" });
  const discard = button("Discard…", () => resolver.discard(targetOf(shown)), { class: "danger" });
  const title = html("h3", {}, cause.sink, " ", html("code", { class: "code" }, cause.code));
  const about = html("div", {}, html("div", { class: "cause-title" }, title, period), summary);
  const head = html("div", { class: "cause-head" }, opener, about, html("div", { class: "actions" }, replay, discard));
  return {
    element: html("li", { class: "card cause", tabindex: -1 }, head, list.element),
    update(latest) {
      shown = latest;
      const [first, last] = [moment(shown.first_failed_at), moment(shown.last_failed_at)];
      const { description } = targetOf(shown);
      write(total, count(shown.count, "letter"));
      write(
        summary,
        shown.summaries > 1 ? `${number(shown.summaries)} causes; the newest: ${shown.summary}` : shown.summary,
      );
      write(period, first === last ? last : `${first} to ${last}`);
      opener.setAttribute("aria-label", description);
      replay.setAttribute("aria-label", `Replay ${description}`);
      discard.setAttribute("aria-label", `Discard ${description}`);
      list.update(shown);
    },
  };
}
