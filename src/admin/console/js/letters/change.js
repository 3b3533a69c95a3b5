// A letter's row, before and after its change.

/** @import { Bytes, Letter } from "../types.d.ts" */

import { html } from "../dom.js";
import { longText, visible } from "../text.js";
import { members } from "./json.js";

/** @typedef {Map<string, string> | null} Columns Each column's value as JSON text, or null without a row. */

/** @type {(text: string) => HTMLElement} */
const remark = (text) => html("span", { class: "remark" }, text);

/** @type {(text: string) => HTMLElement} */
const tag = (text) => html("span", { class: "tag" }, text);

/** @type {(text: string) => HTMLElement} */
const note = (text) => html("p", { class: "note" }, text);

/** @type {(...titles: string[]) => HTMLElement} */
const head = (...titles) => html("thead", {}, html("tr", {}, ...titles.map((t) => html("th", { scope: "col" }, t))));

/**
 * Text stands in quotes, which tell it from a number and from NULL, and show where it ends.
 * @param {string | undefined} json
 * @returns {HTMLElement}
 */
function value(json) {
  if (json === undefined) return remark("not sent");
  if (json === "null") return html("span", { class: "null" }, "NULL");
  return json.startsWith('"') ? longText(JSON.parse(json), "value quoted") : longText(json, "value");
}

/**
 * @param {string} op
 * @param {Columns} before
 * @returns {string | null} Why a side is missing, if one is.
 */
function missingSide(op, before) {
  if (op === "truncate") return "A truncate empties the table, and has no rows.";
  if (op === "insert") return "An insert has no old row.";
  if (op === "snapshot") return "A snapshot has no old row.";
  if (before) return op === "delete" ? "A delete has no new row." : null;
  return "There is no old row: the source did not log it. PostgreSQL does so under REPLICA IDENTITY FULL.";
}

/**
 * @param {NonNullable<Letter["message"]>} message
 * @param {string} json The whole letter.
 * @returns {HTMLElement[]}
 */
function rows({ data: { op, unchanged } }, json) {
  const data = members(members(members(json)?.get("message"))?.get("data"));
  const [key = null, before = null, after = null] = ["key", "before", "after"].map((part) => members(data?.get(part)));
  const names = new Set([...(before?.keys() ?? []), ...(after ?? key ?? new Map()).keys(), ...unchanged]);
  // All that is known of a row that was deleted unlogged is its key.
  const old = before ?? (op === "delete" ? key : null);

  /** @type {(name: string) => HTMLElement} */
  const row = (name) => {
    const [was, is] = [old?.get(name), after?.get(name)];
    const changed = was !== undefined && is !== undefined && was !== is;
    const tags = [key?.has(name) ? tag("key") : null, changed ? tag("changed") : null];
    return html(
      "tr",
      changed ? { class: "changed" } : {},
      html("th", { scope: "row" }, html("code", {}, visible(name)), ...tags),
      html("td", { class: "before" }, old ? value(was) : remark("–")),
      html("td", { class: "after" }, unchanged.includes(name) ? remark("unchanged") : after ? value(is) : remark("–")),
    );
  };

  const why = missingSide(op, before);
  const sides = `change${old ? "" : " no-before"}${after ? "" : " no-after"}`;
  const body = html("tbody", {}, ...[...names].map(row));
  return [
    ...(why ? [note(why)] : []),
    ...(unchanged.length > 0 ? [note("The source leaves out a large value that is unchanged.")] : []),
    ...(names.size > 0 ? [html("table", { class: sides }, head("Column", "Before", "After"), body)] : []),
  ];
}

/**
 * @param {string} name
 * @param {Bytes} bytes
 * @returns {HTMLElement}
 */
function rawPart(name, bytes) {
  const content = bytes ? longText("text" in bytes ? bytes.text : bytes.base64, "value") : remark("none");
  const title = html("th", { scope: "row" }, name, bytes && "base64" in bytes ? tag("base64") : null);
  return html("tr", {}, title, html("td", {}, content));
}

/**
 * @param {Letter} letter
 * @param {string} json The same letter, as it was sent.
 * @returns {HTMLElement[]}
 */
export function change({ masked, message, record }, json) {
  const masks =
    "This sink has masks or column rules: rows are as it sees them. The raw record and its destination's own words are withheld.";
  const notes = masked ? [note(masks)] : [];
  if (message) return [...notes, ...rows(message, json)];
  notes.push(note("There is no row to show: the record cannot be decoded, or the sink's rules now leave it out."));
  if (!record) return notes;
  const parts = html("tbody", {}, rawPart("Key", record.key), rawPart("Value", record.value));
  return [...notes, html("table", { class: "change" }, head("Record", "As it is in Kafka"), parts)];
}
