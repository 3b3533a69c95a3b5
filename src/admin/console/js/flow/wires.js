// The curves from the topics in view, through one point, out to each sink.

import { svg } from "../dom.js";

/** @typedef {{x: number, y: number}} Point */

/**
 * @param {Point} from
 * @param {Point} to
 * @param {string} tone
 * @returns {SVGElement}
 */
function wire(from, to, tone) {
  const middle = (from.x + to.x) / 2;
  return svg("path", {
    d: `M${from.x} ${from.y}C${middle} ${from.y} ${middle} ${to.y} ${to.x} ${to.y}`,
    "data-tone": tone,
  });
}

/**
 * @param {Element} canvas
 * @param {Element} topicPane
 * @param {Element} sinkList
 */
export function drawWires(canvas, topicPane, sinkList) {
  const origin = canvas.getBoundingClientRect();
  const pane = topicPane.getBoundingClientRect();
  const [left, right] = [pane.right - origin.left, sinkList.getBoundingClientRect().left - origin.left];
  /** @type {(element: Element) => number} */
  const level = (element) => {
    const { top, height } = element.getBoundingClientRect();
    return top + height / 2 - origin.top;
  };

  const hub = { x: left + (right - left) * 0.4, y: level(topicPane) };
  const topics = [...topicPane.querySelectorAll("li")].map(level).filter((y) => Math.abs(y - hub.y) < pane.height / 2);
  const sinks = [...sinkList.querySelectorAll(".sink-head")].flatMap((head) => {
    const [end, tone] = [{ x: right, y: level(head) }, head.parentElement?.dataset.tone ?? "idle"];
    return [wire(hub, end, tone), svg("circle", { cx: end.x, cy: end.y, r: 3.5, "data-tone": tone })];
  });
  const inflow = topics.map((y) => wire({ x: left, y }, hub, "none"));
  canvas.replaceChildren(...inflow, ...sinks, svg("circle", { class: "hub", cx: hub.x, cy: hub.y, r: 5 }));
}
