// The letters that are no longer open, with who resolved each and why.

/** @import { ListedLetter, Resolution } from "../types.d.ts" */

import * as api from "../api.js";
import { button, byId, disclosure, enable, html } from "../dom.js";
import { capital, moment, number } from "../format.js";
import { report } from "../problem.js";
import { visible, write } from "../text.js";
import { withToken } from "../token.js";

const PAGE_SIZE = 20;

/** @type {(resolution: Resolution) => string} */
export const resolutionText = ({ action, by, reason, at }) =>
  `${action} by ${by}, at ${moment(at)}${reason ? `: ${reason}` : ""}`;

/**
 * It is read when it is opened or turned, since that reads the whole topic.
 * @param {(id: string) => Promise<void>} open
 */
export function resolvedPanel(open) {
  let skip = 0;
  const [body, range, failure] = [html("tbody"), html("span", { role: "status" }), html("div", { role: "alert" })];
  const [newer, older] = [button("Newer", () => load(skip - PAGE_SIZE)), button("Older", () => load(skip + PAGE_SIZE))];
  const titles = ["Letter", "Resolved", "Sink", "How, by whom and why"].map((it) => html("th", { scope: "col" }, it));
  const table = html("table", {}, html("thead", {}, html("tr", {}, ...titles)), body);
  const pager = html("div", { class: "pager" }, range, html("div", { class: "actions" }, newer, older));
  const pages = html("div", { class: "pages" }, failure, table, pager);
  /** @type {(title: string) => (error: unknown) => void} */
  const fail = (title) => (error) => report(failure, api.problemOf(error), title);

  /** @param {ListedLetter} letter */
  function row({ id, sink, resolution }) {
    if (!resolution) return "";
    const { action, by, reason, at } = resolution;
    const view = () => open(id).catch(fail("Could not open the letter."));
    const link = button(html("code", {}, id), view, { class: "link", "aria-label": `Open letter ${id}` });
    const how = html("p", {}, visible(`${capital(action)} by ${by}${reason ? `: ${reason}` : ""}`));
    return html("tr", {}, ...[link, moment(at), sink, how].map((cell) => html("td", {}, cell)));
  }

  /** @param {number} from */
  async function load(from) {
    report(failure, null);
    write(range, "Reading…");
    const page = await withToken((token) => api.resolved(from, PAGE_SIZE, token)).catch(fail("Could not list them."));
    if (!page) return write(range, "");
    skip = from;
    body.replaceChildren(...page.letters.map(row));
    const shown = `${number(skip + 1)}–${number(skip + page.letters.length)} of ${number(page.total)}`;
    write(range, page.total === 0 ? "None" : shown);
    enable(newer, skip > 0);
    enable(older, skip + PAGE_SIZE < page.total);
  }

  for (const control of [newer, older]) enable(control, false);
  byId("resolved").append(
    disclosure("Resolved letters", pages, () => load(0)),
    pages,
  );
}
