// The top of the page: one line that says how things stand, and why the figures may be out of date.

/** @import { Problem, Sink, Status } from "./types.d.ts" */

import { byId, html } from "./dom.js";
import { STATES } from "./flow/state.js";
import { clock, count, duration } from "./format.js";
import { notice, report } from "./problem.js";
import { write } from "./text.js";

/** Offsets are committed in intervals, so a healthy sink is always a few seconds behind. */
const BEHIND_SECONDS = 30;
const NAMED_SINKS = 3;

/** @type {(sink: Sink) => number} */
const secondsBehind = (sink) => sink.lag?.seconds ?? 0;

/**
 * @param {Status} status
 * @returns {Sink[]} Those that need a look, the worst first.
 */
function notable({ sinks }) {
  return sinks
    .filter((sink) => sink.state !== "flowing" || secondsBehind(sink) >= BEHIND_SECONDS)
    .sort((a, b) => STATES[b.state].urgency - STATES[a.state].urgency || secondsBehind(b) - secondsBehind(a));
}

/**
 * It holds no figure that changes with each poll, since a screen reader speaks every change.
 * @param {Status} status
 * @returns {(string | HTMLElement)[]}
 */
function headlineOf(status) {
  if (status.topics.length === 0) return [status.kafka ? "Kafka cannot be asked" : "No topic matches source.topics"];
  const sinks = notable(status);
  if (sinks.length === 0) {
    const open = [", but ", html("a", { href: "#letters" }, "dead letters are open")];
    return ["Every sink is flowing", ...(status.sinks.some((sink) => sink.dead_letters) ? open : [])];
  }
  const named = sinks.slice(0, NAMED_SINKS);
  const phrases = named.flatMap(({ name, state }) => [
    ", ",
    html("a", { href: `#sink-${name}` }, name),
    ` is ${state === "flowing" ? "behind" : STATES[state].phrase}`,
  ]);
  if (sinks.length > named.length) phrases.push(`, and ${sinks.length - named.length} more below`);
  return phrases.slice(1);
}

/**
 * @param {Status} status
 * @returns {string}
 */
function attention(status) {
  const [last] = notable(status).sort((a, b) => secondsBehind(b) - secondsBehind(a));
  const letters = status.sinks.reduce((sum, sink) => sum + (sink.dead_letters ?? 0), 0);
  return [
    last?.lag?.records && `${last.name} lags by ${count(last.lag.records, "record")} (${duration(last.lag.seconds)})`,
    letters > 0 && count(letters, "open dead letter"),
    !status.actions && "actions are off until admin.token is set",
  ]
    .filter(Boolean)
    .join(" · ");
}

/** @param {Status} status */
export function showSummary(status) {
  const parts = html("span", {}, ...headlineOf(status));
  const headline = parts.textContent;
  document.title = `${headline} · ${status.pipeline} · deltafan`;
  document.body.classList.remove("stale");
  write(byId("pipeline"), status.pipeline);
  write(byId("version"), status.version);
  write(byId("freshness"), `Live · ${clock(status.at)} UTC`);
  if (byId("headline").textContent !== headline) byId("headline").replaceChildren(parts);
  write(byId("attention"), attention(status));
  report(byId("stale"), null);
  report(byId("kafka"), status.kafka, "Kafka cannot be asked, so the figures from it are unknown.");
  report(byId("reload"), status.reload, "A reload failed, so the sinks run an earlier configuration.");
}

/**
 * @param {Problem} problem
 * @param {Status | null} last
 */
export function showSilence(problem, last) {
  const title = last
    ? `The figures below are stale: they are from ${clock(last.at)} UTC.`
    : "There are no figures yet.";
  document.title = "No answer · deltafan";
  document.body.classList.add("stale");
  write(byId("freshness"), last ? `Stale · ${clock(last.at)} UTC` : "");
  write(byId("headline"), "No answer from deltafan");
  write(byId("attention"), "The console keeps asking");
  report(byId("stale"), problem, title);
  report(byId("kafka"), null);
}

/** @param {number | null} at When a restart was noticed, if the charts still reach back to it. */
export function showRestart(at) {
  const slot = byId("restarted");
  if (slot.dataset.at === String(at)) return;
  slot.dataset.at = String(at);
  const detail = html("p", {}, "Its counters began again at zero.");
  slot.replaceChildren(at === null ? "" : notice("idle", `deltafan restarted before ${clock(at)} UTC.`, detail));
}
