// The open dead letters, grouped by cause.

/** @import { Cause, Status } from "../types.d.ts" */

import * as api from "../api.js";
import { byId, keyedList, show } from "../dom.js";
import { number } from "../format.js";
import { report } from "../problem.js";
import { write } from "../text.js";
import { searchForm } from "../trace.js";
import { causeCard } from "./cause.js";
import { openLetter } from "./letter.js";
import { replayPanel } from "./replay.js";
import { resolver } from "./resolve.js";
import { resolvedPanel } from "./resolved.js";

/** The causes are read when a sink's count changes, and this often besides: one may open as another is resolved. */
const REREAD_MS = 15_000;

/**
 * @param {() => Promise<void>} refresh Polls the status.
 * @returns {(status: Status) => void}
 */
export function lettersPanel(refresh) {
  let [counts, readAt, reading] = ["", 0, 0];
  let turn = Promise.resolve();
  const actions = resolver(async () => {
    await Promise.all([read(), refresh()]);
  });
  const showReplay = replayPanel(refresh);
  resolvedPanel((id) => openLetter(id, actions));
  searchForm((id) => openLetter(id, actions));
  const showCauses = keyedList(
    byId("causes"),
    (/** @type {Cause} */ { sink, code }) => `${sink} ${code}`,
    (cause) => causeCard(cause, actions),
  );

  async function load() {
    try {
      const causes = await api.causes();
      const total = causes.reduce((sum, cause) => sum + cause.count, 0);
      showCauses(causes);
      write(byId("letter-count"), total > 0 ? `${number(total)} open` : "");
      show(byId("no-letters"), total === 0);
      show(byId("replay-options"), total > 0);
      report(byId("causes-problem"), null);
    } catch (error) {
      counts = "";
      show(byId("no-letters"), false);
      report(byId("causes-problem"), api.problemOf(error), "The dead letters cannot be read; any below may be stale.");
    }
    readAt = performance.now();
    reading--;
  }

  /** @returns {Promise<void>} */
  function read() {
    reading++;
    turn = turn.then(load);
    return turn;
  }

  return ({ sinks, replay }) => {
    showReplay(replay);
    const latest = JSON.stringify([replay?.failed, sinks.map((sink) => sink.dead_letters)]);
    if (reading > 0 || (latest === counts && performance.now() - readAt < REREAD_MS)) return;
    counts = latest;
    read();
  };
}
