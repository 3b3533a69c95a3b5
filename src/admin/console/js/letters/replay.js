// The progress of the process's replay and its report. Both come from the status, and so outlive the page.

/** @import { Replay, ReplayCounts } from "../types.d.ts" */

import * as api from "../api.js";
import { button, byId, html } from "../dom.js";
import { clock, count, number } from "../format.js";
import { explain, notice, report } from "../problem.js";
import { write } from "../text.js";
import { withToken } from "../token.js";

/** @type {(replay: ReplayCounts) => number} */
const done = ({ delivered, superseded, filtered, failed }) => delivered + superseded + filtered + failed;

/** @type {(replay: ReplayCounts) => number} */
export const total = (replay) => done(replay) + replay.unfinished;

/**
 * @param {Replay} replay
 * @returns {string}
 */
function summary(replay) {
  const { started_at, state, sinks, delivered, superseded, filtered, failed, unfinished } = replay;
  const outcomes = [
    `${number(delivered)} delivered`,
    superseded > 0 && `${number(superseded)} superseded by a newer change`,
    filtered > 0 && `${number(filtered)} now left out by the sink's rules`,
    failed > 0 && `${number(failed)} failed again`,
    unfinished > 0 && `${number(unfinished)} ${state === "running" ? "to go" : "unfinished"}`,
  ];
  const what = { running: "Replaying", finished: "Replay of", stopped: "Stopped the replay of" }[state];
  const subject = `${count(total(replay), "letter")} to ${sinks.join(", ")}, begun at ${clock(started_at)} UTC`;
  return `${what} ${subject}: ${outcomes.filter(Boolean).join(", ")}.`;
}

/**
 * Letters that failed alike are reported once.
 * @param {Replay} replay
 * @returns {HTMLElement}
 */
function ending(replay) {
  const { failed, unfinished, errors } = replay;
  if (failed + unfinished === 0 && errors.length === 0) return notice("good", summary(replay));
  const byText = new Map(errors.map((error) => [JSON.stringify([error.sink, error.code, error.message]), error]));
  const distinct = [...byText.values()].map((error) =>
    explain({ ...error, message: `${error.sink}: ${error.message}` }),
  );
  return notice("warn", summary(replay), html("p", {}, "Those that were not resolved stay open."), ...distinct);
}

/**
 * @param {() => Promise<void>} refresh
 * @returns {(replay: Replay | null) => void}
 */
export function replayPanel(refresh) {
  const [slot, bar, failure] = [byId("replay"), html("progress", { "aria-label": "Letters replayed" }), html("div")];
  const stop = async () => {
    report(failure, null);
    await withToken(api.stopReplay).catch((error) => report(failure, api.problemOf(error), "Could not stop it."));
    await refresh();
  };
  const title = html("p", { class: "title" });
  const controls = html("div", {}, bar, button("Stop", stop, { "aria-label": "Stop the replay" }));
  const running = html("div", { class: "notice", "data-tone": "idle" }, title, controls, failure);
  let shown = "";

  return (replay) => {
    const key = JSON.stringify(replay && [replay.started_at, replay.state]);
    if (replay?.state === "running") {
      write(title, summary(replay));
      [bar.max, bar.value] = [Math.max(total(replay), 1), done(replay)];
    }
    if (key === shown) return;
    shown = key;
    if (replay === null || total(replay) === 0) slot.replaceChildren();
    else slot.replaceChildren(replay.state === "running" ? running : ending(replay));
  };
}
