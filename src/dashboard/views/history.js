// The use of a pool's queues over time. The service keeps history by cluster, so it is added up here.

import { addressWith, chosen } from "../address.js";
import { getHistory } from "../api.js";
import { h, update } from "../dom.js";
import { amountOf, formatAmount, own } from "../format.js";
import { Question } from "../question.js";
import { addressMenu, foldedTable, note, whenAnswered } from "../widgets.js";
import { Chart, MOST_LINES } from "./chart.js";

/** @import { Pool, Queue, Sample } from "../types.js" */

const PERIODS = [
  { key: "1h", text: "Last hour", seconds: 3600 },
  { key: "6h", text: "Last 6 hours", seconds: 21_600 },
  { key: "24h", text: "Last 24 hours", seconds: 86_400 },
  { key: "7d", text: "Last 7 days", seconds: 604_800 },
  { key: "30d", text: "Last 30 days", seconds: 2_592_000 },
];
const STEPS_PER_PERIOD = 240;
/** Read from before the period, so that every cluster that reports has a value when the chart starts. */
const LEAD_IN_SECONDS = 1800;
const REFRESH_MS = 15_000;

/** @typedef {{ label: string, queue: string, measure: "allocated" | "used" }} Source */

export class QueueHistory {
  #heading = h("header", { class: "heading" });
  #footer = h("div", { class: "stack tight" });
  #chart = new Chart();
  /** @type {string | undefined} */
  #queue;
  /** @type {Question<{ start: number, histories: Sample[][] }>} */
  #samples;
  element = h(
    "section",
    { class: "card", "aria-label": "Use over time" },
    this.#heading,
    this.#chart.element,
    this.#footer,
  );

  /** @param {() => void} onAnswer */
  constructor(onAnswer) {
    this.#samples = new Question(onAnswer);
  }

  /**
   * @param {Pool} pool
   * @param {string} resource
   */
  render(pool, resource) {
    const period = PERIODS.find(({ key }) => key === chosen("period")) ?? PERIODS[0];
    const queue = pool.queues.find(({ name }) => name === chosen("queue"));
    update(
      this.#heading,
      h("h2", {}, queue ? `${queue.name}: ${resource} over time` : `Allocated ${resource} over time`),
      h(
        "div",
        { class: "controls" },
        addressMenu(
          "Period",
          "period",
          PERIODS.map(({ key, text }) => [key, text]),
          period.key,
        ),
        queue && h("a", { class: "button", href: addressWith({ queue: undefined }) }, "All queues"),
      ),
    );
    const answer = this.#samples.ask([pool.name, period.key], Math.floor(Date.now() / REFRESH_MS), (signal) =>
      fetchHistories(pool, period.seconds, signal),
    );
    this.#chart.element.hidden = !answer.value;
    const footer = whenAnswered(answer, ({ start, histories }) => {
      const { times, lines } = addUp(histories, sourcesOf(pool, queue, resource), resource, start);
      if (queue && own(queue.max, resource) !== undefined) {
        lines.push({ label: "Quota now", values: times.map(() => amountOf(queue.max, resource)) });
      }
      this.#chart.draw(resource, times, lines);
      const row = (/** @type {number} */ index) => [
        new Date(times[index] * 1000).toLocaleString(),
        ...lines.map(({ values }) => formatAmount(resource, values[index])),
      ];
      const headings = ["Time", ...lines.map(({ label }) => `#${label}`)];
      return [
        note(
          !queue &&
            "The largest top-level queues are shown; select any queue above to see its measured use and quota. ",
          "A sample is taken when a cluster reports, and each cluster counts from its first one.",
        ),
        h(
          "details",
          {},
          h("summary", {}, "As a table"),
          foldedTable("Samples", headings, [...times.keys()].reverse(), row),
        ),
      ];
    });
    update(this.#footer, footer);
    if (queue && queue.name !== this.#queue) this.#chart.element.scrollIntoView({ block: "nearest" });
    this.#queue = queue?.name;
  }

  close() {
    this.#samples.drop();
    this.#chart.close();
  }
}

/**
 * @param {Pool} pool
 * @param {number} seconds
 * @param {AbortSignal} signal
 */
async function fetchHistories({ clusters }, seconds, signal) {
  // The server's clock, as the reader's may be wrong.
  const now = Date.parse(clusters[0].reportedAt) / 1000 + clusters[0].reportAgeSeconds;
  const [start, step] = [now - seconds, seconds / STEPS_PER_PERIOD];
  const query = { from: new Date((start - step - LEAD_IN_SECONDS) * 1000).toISOString(), stepSeconds: String(step) };
  return { start, histories: await Promise.all(clusters.map(({ name }) => getHistory(name, query, signal))) };
}

/**
 * @param {Pool} pool
 * @param {Queue | undefined} selected
 * @param {string} resource
 * @returns {Source[]}
 */
function sourcesOf(pool, selected, resource) {
  if (selected) {
    return [
      { label: "Allocated", queue: selected.name, measure: "allocated" },
      { label: "Used", queue: selected.name, measure: "used" },
    ];
  }
  return pool.queues
    .filter((queue) => queue.parent === null)
    .sort((a, b) => amountOf(b.allocated, resource) - amountOf(a.allocated, resource))
    .slice(0, MOST_LINES)
    .map(({ name }) => ({ label: name, queue: name, measure: "allocated" }));
}

/**
 * Clusters report at different moments, so each one's last sample holds until its next.
 * @param {Sample[][]} histories
 * @param {Source[]} sources
 * @param {string} resource
 * @param {number} start
 */
function addUp(histories, sources, resource, start) {
  const events = histories
    .flatMap((samples, cluster) =>
      samples.map(({ time, queues }) => ({ cluster, queues, time: Date.parse(time) / 1000 })),
    )
    .sort((a, b) => a.time - b.time);
  const latest = sources.map(() => histories.map(() => 0));
  /** @type {Map<number, number[]>} */
  const totals = new Map();
  for (const { cluster, queues, time } of events) {
    sources.forEach(({ queue, measure }, line) => {
      latest[line][cluster] = amountOf(queues.find(({ name }) => name === queue)?.[measure] ?? {}, resource);
    });
    totals.set(
      Math.floor(Math.max(time, start)),
      latest.map((amounts) => amounts.reduce((sum, each) => sum + each, 0)),
    );
  }
  const lines = sources.map(({ label }, line) => ({ label, values: [...totals.values()].map((point) => point[line]) }));
  return { times: [...totals.keys()], lines };
}
