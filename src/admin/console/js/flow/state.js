// How each state of a sink is shown: by a word and a shape, as well as a colour.

/** @import { Tone } from "../problem.js" */
/** @import { State } from "../types.d.ts" */

/**
 * @typedef {object} Look
 * @property {string} label
 * @property {string} phrase What follows "the sink is".
 * @property {Tone} tone
 * @property {number} urgency
 * @property {string} icon A path in a box of 16 by 16.
 * @property {string} [advice] What the state means for the operator. Only a state with a current error has it.
 */

const PAUSE = "M5.5 3.5v9M10.5 3.5v9";

/** @type {Record<State, Look>} */
export const STATES = {
  flowing: { label: "Flowing", phrase: "flowing", tone: "good", urgency: 0, icon: "M3 8.5l3.5 3.5L13 4.5" },
  starting: { label: "Starting", phrase: "starting", tone: "idle", urgency: 1, icon: "M3 8h.1M8 8h.1M13 8h.1" },
  pausing: { label: "Pausing", phrase: "pausing", tone: "idle", urgency: 2, icon: PAUSE },
  paused: { label: "Paused", phrase: "paused", tone: "idle", urgency: 2, icon: PAUSE },
  retrying: {
    label: "Retrying",
    phrase: "retrying",
    tone: "warn",
    urgency: 3,
    icon: "M13 9.5A5.2 5.2 0 1 1 12 4.7L13.5 6M13.5 2.5V6H10",
    advice: "A change that uses up its attempts becomes a dead letter.",
  },
  waiting: {
    label: "Waiting",
    phrase: "waiting out an outage",
    tone: "warn",
    urgency: 4,
    icon: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2M8 5v3.2l2 1.3",
    advice: "Changes wait in Kafka until the outage is over.",
  },
  blocked: {
    label: "Blocked",
    phrase: "blocked",
    tone: "bad",
    urgency: 5,
    icon: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2M3.8 3.8l8.4 8.4",
    advice: "Changes wait in Kafka until someone mends this.",
  },
};
