// Modal dialogs. The browser keeps the focus inside, closes them on Escape, and then gives the focus back.

/** @import { Child } from "./dom.js" */

import { button, html } from "./dom.js";

/**
 * @param {string} title
 * @param {string} className
 * @param {Child[]} content
 * @returns {HTMLDialogElement}
 */
export function openDialog(title, className, ...content) {
  const close = button("Close", () => dialog.close());
  const head = html("div", { class: "heading" }, html("h2", {}, title), close);
  const dialog = html("dialog", { class: className, "aria-label": title }, head, ...content);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * Asks for one line of text.
 * @param {{title: string, about: Child[], label: string, input: HTMLInputElement, submit: HTMLButtonElement}} question
 * @returns {Promise<string | null>} Null if the operator backs out.
 */
export function ask({ title, about, label, input, submit }) {
  const form = html("form", {}, html("label", {}, label, input), html("div", { class: "actions" }, submit));
  const description = html("div", { id: "question" }, ...about);
  input.required = true;
  input.autofocus = true;
  input.setAttribute("aria-describedby", description.id);
  const dialog = openDialog(title, "question", description, form);
  return new Promise((resolve) => {
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      resolve(input.value.trim());
      dialog.close();
    });
    dialog.addEventListener("close", () => resolve(null));
  });
}
