// What the polls have seen since the page was opened. The process itself keeps no history.

/** @import { Sink, Status } from "../types.d.ts" */

const KEPT_MS = 15 * 60_000;
/** A rate is the mean over this long, since one poll's worth follows the batches more than the flow. */
const RATE_MS = 6000;

/**
 * Null is unknown, and leaves a gap in a chart.
 * @typedef {{rate: number | null, records: number | null, seconds: number | null}} Reading
 * @typedef {{at: number, sinks: Map<string, Reading>}} Sample
 */

/** @type {(sink: Sink) => number} */
const counted = (sink) => Object.values(sink.changes).reduce((sum, total) => sum + total, sink.retries);

/** @type {(sink: Sink) => number} */
const delivered = ({ changes, replayed }) => changes.delivered + replayed;

/** @type {(status: Status | undefined, name: string) => Sink | undefined} */
const sinkIn = (status, name) => status?.sinks.find((sink) => sink.name === name);

export class History {
  /** @type {Sample[]} */
  samples = [];
  /** @type {number | null} */
  restartedAt = null;
  /** @type {Status | undefined} */
  #previous;
  /**
   * The unbroken run of statuses over which rates are taken.
   * @type {Status[]}
   */
  #run = [];
  /**
   * How far the process's clock is ahead of `performance.now()`.
   * @type {number | null}
   */
  #offset = null;

  /** @param {Status} status */
  add(status) {
    const at = Date.parse(status.at);
    // Within one process, counters only grow.
    if (status.sinks.some((sink) => counted(sink) < counted(sinkIn(this.#previous, sink.name) ?? sink))) {
      this.restartedAt = at;
      this.interrupt();
    }
    if (this.restartedAt !== null && at - this.restartedAt > KEPT_MS) this.restartedAt = null;
    while (this.#run[1] && at - Date.parse(this.#run[1].at) >= RATE_MS) this.#run.shift();

    const [base] = this.#run;
    const elapsed = base ? (at - Date.parse(base.at)) / 1000 : 0;
    /** @type {(sink: Sink) => [string, Reading]} */
    const read = (sink) => {
      const { name, lag } = sink;
      const before = sinkIn(base, name);
      const rate = before && elapsed > 0 ? (delivered(sink) - delivered(before)) / elapsed : null;
      return [name, { rate, records: lag?.records ?? null, seconds: lag?.seconds ?? null }];
    };
    this.samples = this.samples.filter((sample) => sample.at <= at && at - sample.at <= KEPT_MS);
    this.samples.push({ at, sinks: new Map(status.sinks.map(read)) });
    this.#run.push(status);
    this.#previous = status;
    this.#offset = at - performance.now();
  }

  /** Breaks the lines, since nothing is known of the time until the next answer. */
  interrupt() {
    const last = this.samples.at(-1);
    if (last?.sinks.size) this.samples.push({ at: last.at, sinks: new Map() });
    this.#run = [];
    this.#offset = null;
  }

  /**
   * By the process's clock, which the browser's may differ from.
   * @returns {number | null} Null while it does not answer.
   */
  now() {
    return this.#offset === null ? null : this.#offset + performance.now();
  }

  /**
   * @param {string} sink
   * @returns {Reading | undefined}
   */
  latest(sink) {
    return this.samples.at(-1)?.sinks.get(sink);
  }
}
