// Builds and updates elements. Strings only ever become text nodes, and an update touches only what differs, so that
// polling disturbs neither the focus nor a selection.

/** @typedef {Node | string | null} Child */
/** @typedef {Record<string, string | number>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 * @returns {E}
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children.filter((child) => child !== null));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 * @returns {SVGElementTagNameMap[Tag]}
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @param {string} id
 * @returns {HTMLElement}
 */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/**
 * @param {Child} label
 * @param {(click: MouseEvent) => unknown} action
 * @param {Attributes} attributes
 * @returns {HTMLButtonElement}
 */
export function button(label, action, attributes = {}) {
  const element = html("button", { type: "button", ...attributes }, label);
  element.addEventListener("click", (click) => {
    if (element.getAttribute("aria-disabled") !== "true") action(click);
  });
  return element;
}

/**
 * Not by `disabled`, which would drop the focus from a button that was just pressed.
 * @param {HTMLButtonElement} control
 * @param {boolean} enabled
 */
export function enable(control, enabled) {
  control.setAttribute("aria-disabled", String(!enabled));
}

/**
 * A button that opens and closes `panel`.
 * @param {Child} label
 * @param {HTMLElement} panel
 * @param {() => unknown} [opened]
 * @returns {HTMLButtonElement}
 */
export function disclosure(label, panel, opened) {
  const toggle = () => {
    panel.hidden = !panel.hidden;
    control.setAttribute("aria-expanded", String(!panel.hidden));
    if (!panel.hidden) opened?.();
  };
  const control = button(label, toggle, { class: "disclosure", "aria-expanded": "false" });
  panel.hidden = true;
  return control;
}

/**
 * Before an element goes, hands its focus to the region around it, so that Tab goes on from there.
 * @param {Element} element
 */
function releaseFocus(element) {
  if (!element.contains(document.activeElement)) return;
  const region = element.parentElement?.closest("[tabindex]");
  if (region instanceof HTMLElement) region.focus({ preventScroll: true });
}

/**
 * @param {HTMLElement} element
 * @param {boolean} shown
 */
export function show(element, shown) {
  if (!shown) releaseFocus(element);
  element.hidden = !shown;
}

/**
 * @template Item
 * @typedef {{element: HTMLElement, update: (item: Item) => void}} Row
 */

/**
 * Keeps a row for each item. A row never moves, so no button slips away under the pointer: new ones go last.
 * @template Item
 * @param {HTMLElement} parent
 * @param {(item: Item) => string} keyOf
 * @param {(item: Item) => Row<Item>} create
 * @returns {(items: Item[]) => void}
 */
export function keyedList(parent, keyOf, create) {
  /** @type {Map<string, Row<Item>>} */
  const rows = new Map();
  return (items) => {
    const wanted = new Map(items.map((item) => [keyOf(item), item]));
    for (const [key, { element }] of rows) {
      if (wanted.has(key)) continue;
      releaseFocus(element);
      element.remove();
      rows.delete(key);
    }
    for (const [key, item] of wanted) {
      const row = rows.get(key) ?? create(item);
      if (!rows.has(key)) parent.append(row.element);
      rows.set(key, row);
      row.update(item);
    }
  };
}

/**
 * Puts the children in this order, unless the pointer is among them. The focus stays where it is.
 * @param {HTMLElement} parent
 * @param {HTMLElement[]} children
 */
export function arrange(parent, children) {
  if (parent.matches(":hover")) return;
  const focused = document.activeElement;
  for (const [index, child] of children.entries()) {
    const occupant = parent.children.item(index);
    if (occupant !== child) parent.insertBefore(child, occupant);
  }
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
}
