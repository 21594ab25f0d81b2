// The use of a pool's queues over time.

import { addressWith, chosen } from "../address.js";
import { getTrend } from "../api.js";
import { h, update } from "../dom.js";
import { amountOf, formatAge, own } from "../format.js";
import { Question } from "../question.js";
import { addressMenu, foldedTable, note, warningList, whenAnswered } from "../widgets.js";
import { Chart, formatReading } from "./chart.js";

/** @import { Pool, Queue, Trend } from "../types.js" */

const PERIODS = [
  { key: "1h", text: "Last hour", seconds: 3600 },
  { key: "6h", text: "Last 6 hours", seconds: 21_600 },
  { key: "24h", text: "Last 24 hours", seconds: 86_400 },
  { key: "7d", text: "Last 7 days", seconds: 604_800 },
  { key: "30d", text: "Last 30 days", seconds: 2_592_000 },
];
/** A chart is read again about once for each of its steps. */
const READS_PER_PERIOD = 240;

export class QueueHistory {
  #heading = h("header", { class: "heading" });
  #footer = h("div", { class: "stack tight" });
  #chart = new Chart();
  /** @type {string | undefined} */
  #queue;
  /** @type {Question<Trend>} */
  #trend;
  element = h(
    "section",
    { class: "card", "aria-label": "Use over time" },
    this.#heading,
    this.#chart.element,
    this.#footer,
  );

  /** @param {() => void} onAnswer */
  constructor(onAnswer) {
    this.#trend = new Question(onAnswer);
  }

  /**
   * @param {Pool} pool
   * @param {string} resource
   */
  render(pool, resource) {
    const period = PERIODS.find(({ key }) => key === chosen("period")) ?? PERIODS[0];
    const queue = pool.queues.find(({ name }) => name === chosen("queue"));
    const cluster = pool.clusters.find(({ name }) => name === chosen("cluster"))?.name;
    /** @type {[string, string][]} */
    const clusters = pool.clusters.map(({ name }) => [name, name]);
    update(
      this.#heading,
      h("h2", {}, queue ? `${queue.name}: ${resource} over time` : `Allocated ${resource} over time`),
      h(
        "div",
        { class: "controls" },
        addressMenu("Cluster", "cluster", [["", "All"], ...clusters], cluster),
        addressMenu(
          "Period",
          "period",
          PERIODS.map(({ key, text }) => [key, text]),
          period.key,
        ),
        queue && h("a", { class: "button", href: addressWith({ queue: undefined }) }, "All queues"),
      ),
    );
    const query = {
      resource,
      seconds: String(period.seconds),
      ...(queue && { queue: queue.name }),
      ...(cluster && { cluster }),
    };
    const version = String(Math.floor(Date.now() / 1000 / (period.seconds / READS_PER_PERIOD)));
    const answer = this.#trend.ask([pool.name, query], version, (signal) => getTrend(pool.name, query, signal));
    this.#chart.element.hidden = !answer.value?.queues.length;
    // The past does not change, so an older answer needs no mark.
    update(
      this.#footer,
      whenAnswered({ ...answer, isOld: false }, (trend) => this.#draw(trend, resource, queue)),
    );
    if (queue && queue.name !== this.#queue) this.#chart.element.scrollIntoView({ block: "nearest" });
    this.#queue = queue?.name;
  }

  close() {
    this.#trend.drop();
    this.#chart.close();
  }

  /**
   * @param {Trend} trend
   * @param {string} resource
   * @param {Queue | undefined} queue
   */
  #draw({ from, stepSeconds, queues, unmeasured }, resource, queue) {
    if (!queues.length) return [];
    // A young pool would be a speck at the edge of an empty chart.
    const first = Math.min(
      Math.max(
        queues[0].allocated.findIndex((value) => value !== null),
        0,
      ),
      queues[0].allocated.length - 2,
    );
    const shown = queues.map(({ name, allocated, used }) => ({
      name,
      allocated: allocated.slice(first),
      used: used.slice(first),
    }));
    const [{ allocated, used }] = shown;
    const times = allocated.map((_, step) => Date.parse(from) / 1000 + (first + step) * stepSeconds);
    const lines = queue
      ? [
          { label: "Allocated", values: allocated },
          { label: "Used", values: used },
        ]
      : shown.map(({ name, allocated }) => ({ label: name, values: allocated }));
    if (queue && own(queue.max, resource) !== undefined) {
      lines.push({ label: "Quota now", values: times.map(() => amountOf(queue.max, resource)) });
    }
    this.#chart.draw(resource, times, lines);
    const row = (/** @type {number} */ step) => [
      new Date(times[step] * 1000).toLocaleString(),
      ...lines.map(({ values }) => formatReading(resource, values[step])),
    ];
    const headings = ["From", ...lines.map(({ label }) => `#${label}`)];
    return [
      warningList(unmeasured.length ? [`the gaps are where a cluster was stale: ${unmeasured.join(", ")}`] : []),
      note(
        `Each step is the peak of ${formatAge(stepSeconds)}, and each cluster counts from its first report. `,
        !queue && "The largest top-level queues are shown; select any queue above to see its measured use and quota.",
      ),
      h(
        "details",
        {},
        h("summary", {}, "As a table"),
        foldedTable("Peaks", headings, [...times.keys()].reverse(), row),
      ),
    ];
  }
}
