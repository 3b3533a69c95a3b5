// Polls the status, and hands it to each part of the page.

/** @import { Status } from "./types.d.ts" */

import * as api from "./api.js";
import { History } from "./charts/history.js";
import { showCharts } from "./charts/panel.js";
import { flowPanel } from "./flow/panel.js";
import { lettersPanel } from "./letters/panel.js";
import { showRestart, showSilence, showSummary } from "./summary.js";
import { setConfigured } from "./token.js";

const POLL_MS = 2000;

const history = new History();
const showFlow = flowPanel(history, refresh);
const showLetters = lettersPanel(refresh);
/** @type {Status | null} */
let last = null;
let turn = Promise.resolve();

async function poll() {
  try {
    last = await api.status();
    history.add(last);
    setConfigured(last.actions);
    showSummary(last);
    showRestart(history.restartedAt);
    showFlow(last);
    showCharts(history);
    showLetters(last);
  } catch (error) {
    history.interrupt();
    showSilence(api.problemOf(error), last);
  }
}

/**
 * Polls take turns, so that an older answer never overwrites a newer one.
 * @returns {Promise<void>}
 */
function refresh() {
  turn = turn.then(poll);
  return turn;
}

async function keepPolling() {
  await refresh();
  setTimeout(keepPolling, POLL_MS);
}

// A hidden tab's timers are slowed to one a minute.
document.addEventListener("visibilitychange", () => document.hidden || refresh());
await keepPolling();
