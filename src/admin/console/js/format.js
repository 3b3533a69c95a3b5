// Figures and times as the page writes them. Times are in UTC, like those in the log.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const TENTHS = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @type {(value: number) => string} */
export const number = (value) => (value < 10 ? TENTHS : WHOLE).format(value);

/** @type {(value: number) => string} */
export const compact = (value) => COMPACT.format(value);

/** @type {(value: number, noun: string) => string} */
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @type {(bytes: number) => string} */
export const size = (bytes) => (bytes < 2 ** 20 ? `${number(bytes / 2 ** 10)} KiB` : `${number(bytes / 2 ** 20)} MiB`);

/** @type {(time: string | number) => string} */
export const clock = (time) => new Date(time).toISOString().slice(11, 19);

/** @type {(time: string) => string} */
export const moment = (time) => `${new Date(time).toISOString().slice(0, 10)} ${clock(time)} UTC`;

/** @type {(text: string) => string} */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/**
 * In its two largest units, such as "3 min 20 s".
 * @param {number} seconds
 * @returns {string}
 */
export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  /** @type {(large: string, largeSeconds: number, small: string, smallSeconds: number) => string} */
  const pair = (large, largeSeconds, small, smallSeconds) => {
    const rest = Math.floor((whole % largeSeconds) / smallSeconds);
    return `${number(Math.floor(whole / largeSeconds))} ${large}${rest > 0 ? ` ${rest} ${small}` : ""}`;
  };
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return pair("min", 60, "s", 1);
  return whole < 86_400 ? pair("h", 3600, "min", 60) : pair("d", 86_400, "h", 3600);
}
