// The three charts, and the legend that they share.

/** @import { Row } from "../dom.js" */
/** @import { History, Reading } from "./history.js" */

import { button, byId, html, keyedList, svg } from "../dom.js";
import { chart, line } from "./chart.js";

/** The time axis starts out this long, and grows with the history. */
const SHORTEST_MS = 60_000;

/** @typedef {{name: string, index: number}} Key */

/** @type {(ReturnType<typeof chart> & {figure: keyof Reading})[]} */
const CHARTS = [
  { figure: "rate", ...chart("Delivered", "changes a second") },
  { figure: "records", ...chart("Lag", "records") },
  { figure: "seconds", ...chart("Lag", "seconds") },
];

/**
 * The sink that is shown alone, since one that is far behind flattens the others' lines.
 * @type {string | null}
 */
let alone = null;
let redraw = () => {};

/**
 * @param {Key} key
 * @returns {Row<Key>}
 */
function legendEntry({ name, index }) {
  const toggle = () => {
    alone = alone === name ? null : name;
    redraw();
  };
  const control = button(svg("svg", { width: 24, height: 8, "aria-hidden": "true" }, line(index, "M2 4H22")), toggle);
  control.append(name);
  return {
    element: html("li", {}, control),
    update: () => control.setAttribute("aria-pressed", String(alone === name)),
  };
}

const showLegend = keyedList(byId("legend"), ({ name, index }) => `${index} ${name}`, legendEntry);
byId("charts").append(...CHARTS.map(({ element }) => element));
addEventListener("resize", () => redraw());

/** @param {History} history */
export function showCharts(history) {
  redraw = () => showCharts(history);
  const { samples } = history;
  const newest = samples.findLast((sample) => sample.sinks.size > 0);
  if (!newest) return;

  const keys = [...newest.sinks.keys()].map((name, index) => ({ name, index }));
  const chosen = keys.filter(({ name }) => name === alone);
  const span = { from: Math.min(samples[0]?.at ?? newest.at, newest.at - SHORTEST_MS), to: newest.at };
  showLegend(keys);
  for (const { figure, draw } of CHARTS) {
    const series = (chosen.length > 0 ? chosen : keys).map((key) => ({
      ...key,
      points: samples.map(({ at, sinks }) => ({ at, value: sinks.get(key.name)?.[figure] ?? null })),
    }));
    draw(series, span);
  }
}
