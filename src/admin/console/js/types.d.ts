// The API's answers, for the type checker. This file is not served. Times are RFC 3339.

export interface Problem {
  code: string;
  message: string;
  fix: string | null;
  /** The record at which it was seen. */
  origin?: string | null;
}

export interface Lag {
  records: number;
  seconds: number;
}

export type State = "starting" | "flowing" | "retrying" | "waiting" | "blocked" | "pausing" | "paused";

export interface Sink {
  name: string;
  type: string;
  state: State;
  /** The last one, which stays after the sink has recovered. */
  error: (Problem & { at: string }) | null;
  next_retry: string | null;
  lag: (Lag & { topics: Record<string, Lag> }) | null;
  dead_letters: number | null;
  /** By outcome, since the process started. */
  changes: Record<string, number> & { delivered: number };
  retries: number;
  replayed: number;
  buffer: { used: number; limit: number };
  hot_row: { table: string; partition: string; changes: number } | null;
}

export interface Topic {
  name: string;
  partitions: number;
}

export interface Status {
  pipeline: string;
  version: string;
  at: string;
  /** Whether a token is configured. */
  actions: boolean;
  kafka: Problem | null;
  /** Why the last reload changed nothing. */
  reload: Problem | null;
  replay: Replay | null;
  topics: Topic[];
  sinks: Sink[];
}

export interface Cause {
  sink: string;
  code: string;
  count: number;
  /** That of the newest letter, and how many different ones there are. */
  summary: string;
  summaries: number;
  first_failed_at: string;
  last_failed_at: string;
  through: object;
}

export interface Resolution {
  action: string;
  by: string;
  reason: string | null;
  at: string;
}

export interface ListedLetter {
  id: string;
  sink: string;
  resolution?: Resolution;
  origin: string;
  failed_at: string;
  summary: string;
}

export interface Page {
  total: number;
  letters: ListedLetter[];
}

export type Bytes = { text: string } | { base64: string } | null;

export interface Letter {
  id: string;
  failed_at: string;
  sink: string;
  table: string | null;
  code: string;
  attempts: number;
  origin: string;
  cause: string;
  first_cause: string | null;
  masked: boolean;
  resolution: Resolution | null;
  /** Its rows are left out here, since JSON.parse rounds their numbers. */
  message: { id: string; data: { op: string; unchanged: string[] } } | null;
  record: { key: Bytes; value: Bytes } | null;
}

export type Choice = { ids: string[] } | { sink: string; code: string; through: object };

export interface ReplayCounts {
  delivered: number;
  superseded: number;
  filtered: number;
  failed: number;
  unfinished: number;
  errors: (Problem & { id: string | null; sink: string })[];
}

export type AlreadyResolved = (Resolution & { id: string })[];

export interface Replay extends ReplayCounts {
  started_at: string;
  state: "running" | "finished" | "stopped";
  sinks: string[];
}

export type Replayed = ReplayCounts & { already_resolved?: AlreadyResolved };

export interface Discarded {
  discarded: number;
  already_resolved?: AlreadyResolved;
}

export type Fate =
  | { fate: "delivered"; id: string }
  | { fate: "filtered"; rule: string }
  | { fate: "resent" }
  | { fate: "dead_letter"; letter: string; summary: string; resolution: Resolution | null }
  | { fate: "waiting"; behind: string; distance: number; state: string }
  | { fate: "unknown"; reason: string };

export interface Traced {
  origin: string;
  table: string;
  op: string | null;
  committed_at: string | null;
  sinks: Record<string, Fate>;
}

export interface Trace {
  changes: Traced[];
  cut_off: string | null;
}
