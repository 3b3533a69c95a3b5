// A line chart over time, with one line for each sink.

import { html, svg } from "../dom.js";
import { clock, compact, number } from "../format.js";
import { write } from "../text.js";

/**
 * @typedef {{at: number, value: number | null}} Point
 * @typedef {{name: string, index: number, points: Point[]}} Series
 * @typedef {{from: number, to: number}} Span
 */

const HEIGHT = 132;
const MARGIN = { top: 8, right: 10, bottom: 22, left: 42 };
const TIME_STEPS_MS = [20, 30, 60, 120, 300, 600].map((seconds) => seconds * 1000);
const LABEL_WIDTH = 72;
const COLOURS = 6;
const DASHES = ["none", "7 4", "1 4", "9 4 1 4"];

/**
 * Lines differ in their dashes too, so that they can be told apart without colour, and where they coincide.
 * @param {number} index
 * @param {string} path
 * @returns {SVGElement}
 */
export function line(index, path) {
  const dashes = DASHES[index % DASHES.length] ?? "none";
  return svg("path", { d: path, class: `line colour-${index % COLOURS}`, "stroke-dasharray": dashes });
}

/**
 * @param {number} peak
 * @returns {number[]} Round values from zero to the peak or beyond.
 */
function levels(peak) {
  const least = Math.max(1, peak / 4);
  const magnitude = 10 ** Math.floor(Math.log10(least));
  const step = magnitude * ([1, 2, 5].find((factor) => factor * magnitude >= least) ?? 10);
  return Array.from({ length: Math.max(1, Math.ceil(peak / step)) + 1 }, (_, index) => index * step);
}

/**
 * @param {Span} span
 * @param {number} width
 * @returns {number[]} As many round times as there is room to label.
 */
function times({ from, to }, width) {
  const step = TIME_STEPS_MS.find((candidate) => (candidate / (to - from)) * width >= LABEL_WIDTH) ?? to - from;
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, index) => (first + index) * step);
}

/** @type {(series: Series) => number} */
const peakOf = ({ points }) => points.reduce((peak, { value }) => Math.max(peak, value ?? 0), 0);

/**
 * @param {Series} series
 * @returns {string}
 */
function describe(series) {
  const now = series.points.at(-1)?.value ?? null;
  return `${series.name}: ${now === null ? "unknown" : number(now)} now, at most ${number(peakOf(series))}.`;
}

/**
 * @param {Series[]} all
 * @param {Span} span
 * @param {number} width
 * @returns {SVGElement[]}
 */
function plot(all, span, width) {
  const [left, right, bottom] = [MARGIN.left, width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const values = levels(Math.max(0, ...all.map(peakOf)));
  /** @type {(at: number) => number} */
  const x = (at) => left + ((at - span.from) / (span.to - span.from)) * (right - left);
  /** @type {(value: number) => number} */
  const y = (value) => bottom - (value / Math.max(...values)) * (bottom - MARGIN.top);

  const valueAxis = values.flatMap((value) => [
    svg("path", { d: `M${left} ${Math.round(y(value)) + 0.5}H${right}`, class: value === 0 ? "axis" : "grid" }),
    svg("text", { x: left - 7, y: y(value) + 4, "text-anchor": "end" }, compact(value)),
  ]);
  const timeAxis = times(span, right - left)
    .filter((at) => x(at) + LABEL_WIDTH / 2.5 < width)
    .flatMap((at) => [
      svg("path", { d: `M${x(at)} ${bottom}v5`, class: "axis" }),
      svg("text", { x: x(at), y: HEIGHT - 4, "text-anchor": "middle" }, clock(at)),
    ]);
  const lines = all.map(({ index, points }) => {
    const steps = points.map(({ at, value }, position) => {
      if (value === null) return "";
      const place = `${x(at).toFixed(1)} ${y(value).toFixed(1)}`;
      // A stroke of no length shows a lone reading as a dot.
      return (points[position - 1]?.value ?? null) === null ? `M${place}h0` : `L${place}`;
    });
    return line(index, steps.join(""));
  });
  return [...valueAxis, ...timeAxis, ...lines];
}

/**
 * @param {string} title
 * @param {string} unit
 * @returns {{element: HTMLElement, draw: (all: Series[], span: Span) => void}}
 */
export function chart(title, unit) {
  const canvas = svg("svg", { role: "img", height: HEIGHT });
  const highest = html("span", { class: "highest" });
  const caption = html("figcaption", {}, html("strong", {}, title), html("span", { class: "quiet" }, unit), highest);
  return {
    element: html("figure", { class: "card chart" }, caption, canvas),
    draw(all, span) {
      const latest = all.map(({ name, points }) => ({ name, value: points.at(-1)?.value ?? 0 }));
      const [top] = latest.sort((a, b) => b.value - a.value);
      write(highest, top?.value ? `${top.name} ${number(top.value)}` : "");
      canvas.setAttribute("aria-label", `${title}, in ${unit}. ${all.map(describe).join(" ")}`);
      canvas.replaceChildren(...plot(all, span, canvas.clientWidth));
    },
  };
}
