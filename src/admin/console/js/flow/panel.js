// The flow: topics on one side, sinks on the other.

/** @import { History } from "../charts/history.js" */
/** @import { Row } from "../dom.js" */
/** @import { Sink, Status, Topic } from "../types.d.ts" */

import { arrange, byId, html, keyedList, show } from "../dom.js";
import { count, number } from "../format.js";
import { visible, write } from "../text.js";
import { sinkCard } from "./sink.js";
import { drawWires } from "./wires.js";

const COUNTDOWN_MS = 500;

/**
 * Retries come and go, and would keep the list moving.
 * @type {(sink: Sink) => number}
 */
const trouble = ({ state }) => ["waiting", "blocked"].indexOf(state);

/** @typedef {Topic & {sinks: Sink[]}} ReadTopic */

/**
 * @param {ReadTopic} topic
 * @returns {Row<ReadTopic>}
 */
function topicRow({ name }) {
  const note = html("span", { class: "quiet" });
  return {
    element: html("li", {}, html("code", {}, visible(name)), note),
    update({ partitions, sinks }) {
      const lags = sinks.map((sink) => ({ sink: sink.name, records: sink.lag?.topics[name]?.records ?? 0 }));
      const [worst] = lags.sort((a, b) => b.records - a.records);
      const behind = worst?.records ? ` · ${worst.sink} ${number(worst.records)} behind` : "";
      write(note, count(partitions, "partition") + behind);
    },
  };
}

/**
 * @param {History} history
 * @param {() => Promise<void>} refresh
 * @returns {(status: Status) => void}
 */
export function flowPanel(history, refresh) {
  const [pane, list] = [byId("topic-pane"), byId("sinks")];
  const showTopics = keyedList(byId("topics"), (topic) => topic.name, topicRow);
  const showSinks = keyedList(
    list,
    (/** @type {Sink} */ sink) => sink.name,
    (sink) => sinkCard(sink, history, refresh),
  );
  const draw = () => drawWires(byId("wires"), pane, list);
  /** @type {Sink[]} */
  let sinks = [];
  /** @type {Topic[]} */
  let topics = [];

  pane.addEventListener("scroll", draw, { passive: true });
  new ResizeObserver(draw).observe(byId("flow"));
  setInterval(() => showSinks(sinks), COUNTDOWN_MS);

  return (status) => {
    // Kafka's own error is every sink's, and stands once, at the top.
    sinks = status.sinks.map((sink) =>
      sink.error?.message === status.kafka?.message ? { ...sink, error: null } : sink,
    );
    // While Kafka cannot be asked, the topics that were last seen stay.
    const known = status.topics.length > 0 || !status.kafka;
    if (known) topics = status.topics;
    showTopics(topics.map((topic) => ({ ...topic, sinks })));
    showSinks(sinks);
    const troubleFirst = sinks.toSorted((a, b) => trouble(b) - trouble(a));
    arrange(
      list,
      troubleFirst.map(({ name }) => byId(`sink-${name}`)),
    );
    show(byId("no-topics"), topics.length === 0);
    write(byId("no-topics"), known ? "None matches source.topics." : "Unknown until Kafka answers.");
    // Not every browser lets the keyboard scroll a pane by itself.
    pane.tabIndex = pane.scrollHeight > pane.clientHeight ? 0 : -1;
    write(byId("topic-count"), known ? number(topics.length) : "");
    write(byId("sink-count"), number(sinks.length));
    draw();
  };
}
