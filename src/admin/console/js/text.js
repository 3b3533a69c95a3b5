// Shows text that others wrote, so that nothing in it can hide or reorder what stands beside it.

import { button, html } from "./dom.js";
import { count } from "./format.js";

/** Controls, bidi and zero-width characters, lone surrogates, and every space but the plain one. */
const UNSEEN = /((?! )[\p{Cc}\p{Cf}\p{Cs}\p{Z}\p{Default_Ignorable_Code_Point}])/u;
const ESCAPES = new Map([
  ["\n", "\\n"],
  ["\r", "\\r"],
  ["\t", "\\t"],
]);
const FIRST_PORTION = 400;
const NEXT_PORTION = 20_000;

/**
 * @param {string} character
 * @returns {HTMLElement}
 */
function mark(character) {
  const digits = (character.codePointAt(0) ?? 0).toString(16).toUpperCase().padStart(4, "0");
  return html("span", { class: "unseen" }, ESCAPES.get(character) ?? `U+${digits}`);
}

/**
 * The text, with a mark in place of each character that would not be seen.
 * @param {string} text
 * @returns {DocumentFragment}
 */
export function visible(text) {
  const fragment = document.createDocumentFragment();
  for (const [index, piece] of text.split(UNSEEN).entries()) {
    if (index % 2 === 1) fragment.append(mark(piece), piece === "\n" ? "\n" : "");
    else if (piece) fragment.append(piece);
  }
  return fragment;
}

/** @type {WeakMap<Element, string>} */
const written = new WeakMap();

/**
 * Sets an element's text, unless it has that text already.
 * @param {Element} element
 * @param {string} text
 */
export function write(element, text) {
  if (written.get(element) === text) return;
  written.set(element, text);
  element.replaceChildren(visible(text));
}

/**
 * A text of any length, in portions: laying out megabytes at once would freeze the page.
 * @param {string} text
 * @param {string} className
 * @returns {HTMLElement}
 */
export function longText(text, className) {
  const content = html("span", { class: className });
  const whole = html("span", { class: "long-text", tabindex: -1 }, content);
  const more = button("", () => extend(NEXT_PORTION), { class: "link" });
  let shown = 0;

  /** @param {number} portion */
  function extend(portion) {
    const splitsPair = (text.codePointAt(shown + portion - 1) ?? 0) > 0xffff;
    const end = Math.min(text.length, shown + portion + Number(splitsPair));
    content.append(visible(text.slice(shown, end)));
    shown = end;
    content.classList.toggle("cut", shown < text.length);
    more.textContent = `Show more (${count(text.length - shown, "character")} left)`;
    if (shown === text.length && more.isConnected) {
      whole.focus({ preventScroll: true });
      more.remove();
    }
  }

  extend(FIRST_PORTION);
  if (shown < text.length) whole.append(more);
  return whole;
}
