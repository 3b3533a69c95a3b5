// The listener's API. Its URLs are relative, so that the console works under a proxy's path prefix.

/** @import { Cause, Choice, Discarded, Page, Problem, Replayed, Status, Trace } from "./types.d.ts" */

/** The status takes 2 s at most, so this long a silence means that the process is gone or frozen. */
const STATUS_TIMEOUT_MS = 8000;
/** The first look at the dead letters reads their whole topic. */
const READ_TIMEOUT_MS = 120_000;

export class ApiError extends Error {
  /** @param {Problem} problem */
  constructor({ code, message, fix }) {
    super(message);
    this.code = code;
    this.fix = fix;
  }
}

/**
 * @param {unknown} error
 * @returns {Problem}
 */
export function problemOf(error) {
  return error instanceof ApiError ? error : { code: "console", message: String(error), fix: "reload the page" };
}

/**
 * @param {Response} response
 * @param {string} body
 * @returns {Problem}
 */
function refusal({ status }, body) {
  try {
    const { error } = JSON.parse(body);
    if (typeof error.message === "string") return error;
  } catch {
    // Not deltafan's own answer.
  }
  const fix = "check that deltafan runs, and that the proxy in front of it can reach it";
  return { code: `http_${status}`, message: `something other than deltafan answered ${status}`, fix };
}

/**
 * @param {string} path
 * @param {RequestInit} options
 * @returns {Promise<string>}
 */
async function request(path, options) {
  const silence = () => {
    const fix = "check that the process runs; the status command shows lag and dead letters without it";
    throw new ApiError({ code: "no_answer", message: "deltafan does not answer", fix });
  };
  const response = await fetch(`api/${path}`, options).catch(silence);
  const body = await response.text().catch(silence);
  if (!response.ok) throw new ApiError(refusal(response, body));
  return body;
}

/** @type {(path: string, timeout?: number, headers?: HeadersInit) => Promise<string>} */
const get = (path, timeout = READ_TIMEOUT_MS, headers = {}) =>
  request(path, { headers, signal: AbortSignal.timeout(timeout) });

/** @type {(token: string) => Record<string, string>} */
const bearer = (token) => ({ Authorization: `Bearer ${token}` });

/**
 * Without a timeout: a replay takes as long as its sink does.
 * @type {(path: string, token: string, body: object) => Promise<string>}
 */
const post = (path, token, body) =>
  request(path, {
    method: "POST",
    headers: { ...bearer(token), "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });

/** @type {() => Promise<Status>} */
export const status = async () => JSON.parse(await get("status", STATUS_TIMEOUT_MS));

/** @type {(sink: string, verb: "pause" | "resume" | "retry", token: string) => Promise<string>} */
export const control = (sink, verb, token) =>
  request(`sinks/${encodeURIComponent(sink)}/${verb}`, { method: "POST", headers: bearer(token) });

/** @type {(sink: string, origin: string, reason: string, token: string) => Promise<string>} */
export const skip = (sink, origin, reason, token) =>
  post(`sinks/${encodeURIComponent(sink)}/skip`, token, { origin, reason });

/** @type {() => Promise<Cause[]>} */
export const causes = async () => JSON.parse(await get("dead-letters/causes")).causes;

/** @type {(cause: Cause, skip: number, limit: number) => Promise<Page>} */
export const letters = async ({ sink, code }, skip, limit) =>
  JSON.parse(await get(`dead-letters?${new URLSearchParams({ sink, code, skip: `${skip}`, limit: `${limit}` })}`));

/**
 * As JSON text, since parsing would round the row's numbers.
 * @type {(id: string, token: string) => Promise<string>}
 */
export const letter = (id, token) => get(`dead-letters/${encodeURIComponent(id)}`, READ_TIMEOUT_MS, bearer(token));

/** @type {(choice: Choice, skipSuperseded: boolean, token: string) => Promise<Replayed>} */
export const replay = async (choice, skipSuperseded, token) =>
  JSON.parse(await post("dead-letters/replay", token, { ...choice, skip_superseded: skipSuperseded }));

/** @type {(token: string) => Promise<string>} */
export const stopReplay = (token) => post("dead-letters/replay/stop", token, {});

/** @type {(choice: Choice, reason: string, token: string) => Promise<Discarded>} */
export const discard = async (choice, reason, token) =>
  JSON.parse(await post("dead-letters/discard", token, { ...choice, reason }));

/** @type {(skip: number, limit: number, token: string) => Promise<Page>} */
export const resolved = async (skip, limit, token) =>
  JSON.parse(await get(`dead-letters/resolved?skip=${skip}&limit=${limit}`, READ_TIMEOUT_MS, bearer(token)));

/** @type {(query: string[], token: string) => Promise<Trace>} */
export const trace = async (query, token) => JSON.parse(await post("trace", token, { query }));
