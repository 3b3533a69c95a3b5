// One sink's card: its state, its figures, its error, and the buttons that act on it.

/** @import { History } from "../charts/history.js" */
/** @import { Row } from "../dom.js" */
/** @import { Sink } from "../types.d.ts" */

import * as api from "../api.js";
import { ask } from "../dialog.js";
import { button, disclosure, enable, html, show, svg } from "../dom.js";
import { clock, count, duration, moment, number, size } from "../format.js";
import { report } from "../problem.js";
import { write } from "../text.js";
import { requireActions, withToken } from "../token.js";
import { STATES } from "./state.js";

const LISTED_TOPICS = 5;

/** @type {(term: string, value: HTMLElement) => HTMLElement} */
const fact = (term, value) => html("div", {}, html("dt", {}, term), value);

/** @type {(sink: Sink) => boolean} */
const isPaused = ({ state }) => state === "pausing" || state === "paused";

/**
 * The record at which the sink has stopped, if skipping it can help. A gap lies before a record.
 * @type {(sink: Sink) => string | null}
 */
const blockingRecord = ({ state, error }) =>
  ((state === "blocked" || state === "waiting") && error?.code !== "gap" && error?.origin) || null;

/**
 * @param {string} origin
 * @returns {Promise<string | null>} The reason.
 */
function confirmSkip(origin) {
  return ask({
    title: `Skip ${origin}?`,
    about: [html("p", {}, "The record becomes a dead letter with your reason, and the sink goes on without it.")],
    label: "Reason",
    input: html("input", { name: "reason", autocomplete: "off", maxlength: 500, pattern: ".*\\S.*" }),
    submit: html("button", { class: "danger solid" }, "Skip the record"),
  });
}

/**
 * @param {Sink} sink
 * @returns {string}
 */
function lagText({ lag }) {
  if (!lag) return "unknown";
  return lag.records === 0 ? "none" : `${count(lag.records, "record")} · ${duration(lag.seconds)}`;
}

/**
 * @param {Sink} sink
 * @returns {string}
 */
function laggingTopics({ lag }) {
  if (!lag) return "unknown";
  const topics = Object.entries(lag.topics).sort(([, a], [, b]) => b.records - a.records);
  const listed = topics.slice(0, LISTED_TOPICS).map(([name, { records }]) => `${name} (${number(records)})`);
  if (topics.length > listed.length) listed.push(`${topics.length - listed.length} more`);
  return listed.join(", ") || "no topic";
}

/**
 * What the card's name opens.
 * @returns {Row<Sink>}
 */
function details() {
  const [topics, changes, buffer, failed] = [html("dd"), html("dd"), html("dd"), html("p")];
  const error = html("div");
  const lastError = fact("Last error", html("dd", {}, failed, error));
  const hot = html("dd");
  const hotRow = fact("Hot row", hot);
  const facts = [fact("Behind on", topics), hotRow, fact("Since start", changes), fact("Buffer", buffer), lastError];
  return {
    element: html("dl", { class: "facts details" }, ...facts),
    update(sink) {
      const outcomes = Object.entries(sink.changes).filter(([outcome, total]) => total > 0 || outcome === "delivered");
      const totals = outcomes.map(([outcome, total]) => `${number(total)} ${outcome.replaceAll("_", " ")}`);
      write(topics, laggingTopics(sink));
      write(changes, [...totals, `${number(sink.retries)} retried`, `${number(sink.replayed)} replayed`].join(" · "));
      write(buffer, `${size(sink.buffer.used)} of ${size(sink.buffer.limit)}`);
      const row = sink.hot_row;
      show(hotRow, row !== null);
      write(hot, row ? `${row.table} in ${row.partition}, with ${count(row.changes, "change")} waiting` : "");
      const past = STATES[sink.state].advice ? null : sink.error;
      show(lastError, past !== null);
      write(failed, past ? moment(past.at) : "");
      report(error, past);
    },
  };
}

/**
 * The current error, and the countdown to the next try.
 * @param {History} history
 * @param {HTMLButtonElement} retry
 * @param {HTMLButtonElement} skip
 * @returns {Row<Sink>}
 */
function errorPanel(history, retry, skip) {
  const [error, advice] = [html("div"), html("span", { class: "quiet" })];
  const countdown = html("span", { class: "countdown", role: "timer" });
  const next = html("div", { class: "next" }, advice, countdown, skip, retry);
  const element = html("div", { class: "error-panel" }, error, next);
  return {
    element,
    update(sink) {
      const look = STATES[sink.state];
      const now = history.now();
      const left = sink.next_retry && now !== null ? Math.ceil((Date.parse(sink.next_retry) - now) / 1000) : null;
      show(element, look.advice !== undefined);
      report(error, look.advice ? sink.error : null);
      write(advice, sink.error ? (look.advice ?? "") : "It waits for Kafka.");
      show(retry, sink.error !== null);
      show(skip, blockingRecord(sink) !== null);
      write(countdown, left === null ? "" : left > 0 ? `Next try in ${duration(left)}` : "Trying again…");
    },
  };
}

/**
 * @param {Sink} sink
 * @param {History} history
 * @param {() => Promise<void>} refresh
 * @returns {Row<Sink>}
 */
export function sinkCard(sink, history, refresh) {
  let shown = sink;
  /** @type {"pause" | "resume" | "retry" | "skip" | null} */
  let pending = null;
  /** Whether the failure on show is only that the process did not answer. */
  let wasSilent = false;

  // The second click of a double click would take the first back.
  const toggle = button("", ({ detail }) => detail > 1 || act(isPaused(shown) ? "resume" : "pause"), {
    class: "toggle",
  });
  const retry = button("Retry now", () => act("retry"), { class: "primary", "aria-label": `Retry now: ${sink.name}` });
  const skip = button("Skip", skipRecord, { "aria-label": `Skip the record that stops ${sink.name}` });
  const [more, current] = [details(), errorPanel(history, retry, skip)];
  const [icon, state, failure] = [svg("path"), html("span"), html("div", { role: "alert" })];
  const [lag, rate, letters] = [html("dd", { class: "lag" }), html("dd"), html("dd", { class: "open-letters" })];
  const head = html(
    "div",
    { class: "sink-head" },
    html("div", { class: "name" }, html("h3", {}, disclosure(sink.name, more.element)), html("span", {}, sink.type)),
    html("span", { class: "state" }, svg("svg", { viewBox: "0 0 16 16", "aria-hidden": "true" }, icon), state),
    html("dl", { class: "figures" }, fact("Lag", lag), fact("Delivered", rate), fact("Dead letters", letters)),
    toggle,
  );
  const attributes = { id: `sink-${sink.name}`, class: "card sink", tabindex: -1 };
  const element = html("li", attributes, head, current.element, failure, more.element);

  async function skipRecord() {
    const origin = blockingRecord(shown);
    const reason = origin !== null && requireActions() ? await confirmSkip(origin) : null;
    if (origin !== null && reason !== null)
      await perform("skip", (token) => api.skip(sink.name, origin, reason, token));
  }

  /** @param {"pause" | "resume" | "retry"} verb */
  function act(verb) {
    return perform(verb, (token) => api.control(sink.name, verb, token));
  }

  /**
   * @param {"pause" | "resume" | "retry" | "skip"} verb
   * @param {(token: string) => Promise<string>} call
   */
  async function perform(verb, call) {
    report(failure, null);
    wasSilent = false;
    try {
      await withToken((token) => {
        pending = verb;
        update(shown);
        return call(token);
      });
    } catch (error) {
      const problem = api.problemOf(error);
      wasSilent = problem.code === "no_answer";
      report(
        failure,
        problem,
        `Could not ${verb === "skip" ? "skip a record of" : verb} ${sink.name} at ${clock(Date.now())} UTC.`,
      );
    }
    await refresh();
    pending = null;
    update(shown);
  }

  /** @param {Sink} latest */
  function update(latest) {
    if (wasSilent && latest !== shown) report(failure, null);
    // The answer to a pause waits for the writes in flight, and it can be taken back meanwhile.
    if (pending === "pause" && isPaused(latest)) pending = null;
    shown = latest;
    const look = STATES[shown.state];
    const perSecond = history.latest(shown.name)?.rate ?? null;
    const verb = pending === "pause" ? "Pausing…" : isPaused(shown) ? "Resume" : "Pause";
    element.dataset.tone = look.tone;
    icon.setAttribute("d", look.icon);
    write(state, look.label);
    write(lag, lagText(shown));
    write(rate, perSecond === null ? "–" : `${number(perSecond)}/s`);
    write(letters, shown.dead_letters === null ? "unknown" : number(shown.dead_letters));
    letters.classList.toggle("some", Boolean(shown.dead_letters));
    write(toggle, verb);
    toggle.setAttribute("aria-label", `${verb} ${shown.name}`);
    toggle.classList.toggle("primary", isPaused(shown));
    for (const control of [toggle, retry, skip]) enable(control, pending === null);
    current.update(shown);
    more.update(shown);
  }

  return { element, update };
}
