// A time series of one resource, drawn by uPlot. Lines differ in dash as well as in colour.

import { h, update } from "../dom.js";
import { formatAmount, unitOf } from "../format.js";

/** @import UPlot from "uplot" */

/** @typedef {{ label: string, values: (number | null)[] }} Line `null` is a gap. */

/** `.key` in views.css repeats these. */
const DASHES = [[], [8, 4], [2, 3], [12, 3, 2, 3], [16, 6]];

const HEIGHT = 260;
const SHORTEST_SPAN_SECONDS = 60;

/**
 * @param {number} time
 * @param {number} step Seconds between ticks.
 */
function tickText(time, step) {
  /** @type {Intl.DateTimeFormatOptions} */
  const clock = { hour: "2-digit", minute: "2-digit", second: step < 60 ? "2-digit" : undefined, hourCycle: "h23" };
  const day = step >= 86_400;
  /** @type {Intl.DateTimeFormatOptions} */
  const parts = day ? { month: "short", day: "numeric" } : { ...clock, weekday: step >= 21_600 ? "short" : undefined };
  return new Date(time * 1000).toLocaleString(undefined, parts);
}

/**
 * @param {string} resource
 * @param {number | null} value
 */
export function formatReading(resource, value) {
  return value === null ? "not measured" : formatAmount(resource, value);
}

export class Chart {
  #canvas = h("div", { role: "img" });
  #legend = h("ul", { class: "legend", "aria-label": "Lines" });
  element = h("div", { class: "chart" }, this.#canvas, this.#legend);
  /** @type {UPlot | undefined} */
  #plot;
  /** @type {{ resource: string, times: number[], lines: Line[], unit: number }} */
  #shown = { resource: "", times: [], lines: [], unit: 1 };
  #shape = "";
  #dark = matchMedia("(prefers-color-scheme: dark)");
  #resizing = new ResizeObserver(() => this.#plot?.setSize({ width: this.#canvas.clientWidth, height: HEIGHT }));
  #recolour = () => this.#plot?.redraw();

  constructor() {
    this.#resizing.observe(this.element);
    this.#dark.addEventListener("change", this.#recolour);
  }

  /**
   * @param {string} resource
   * @param {number[]} times The start of each step, in seconds.
   * @param {Line[]} lines
   */
  draw(resource, times, lines) {
    // Plotting bytes in their own unit makes the ticks fall on round numbers.
    const unit = unitOf(
      resource,
      lines
        .flatMap(({ values }) => values)
        .map((value) => value ?? 0)
        .reduce((a, b) => Math.max(a, b), 0),
    );
    this.#shown = { resource, times, lines, unit };
    // A point at each end of a step, so that one step between two gaps is still a line.
    const width = (times[1] - times[0]) * 0.999;
    /** @type {UPlot.AlignedData} */
    const data = [
      times.flatMap((time) => [time, time + width]),
      ...lines.map(({ values }) => values.flatMap((value) => Array(2).fill(value === null ? null : value / unit))),
    ];
    const shape = JSON.stringify([resource, ...lines.map(({ label }) => label)]);
    if (shape !== this.#shape) {
      this.#shape = shape;
      this.#plot?.destroy();
      this.#plot = this.#create(data);
    } else {
      this.#plot?.setData(data);
    }
    this.#canvas.ariaLabel = `Chart of ${resource}: ${lines.map(({ label }) => label).join(", ")}`;
    this.#showValues();
  }

  close() {
    this.#resizing.disconnect();
    this.#dark.removeEventListener("change", this.#recolour);
    this.#plot?.destroy();
  }

  /** The values under the pointer, or else the latest. */
  #showValues() {
    const { resource, times, lines } = this.#shown;
    const index = Math.min(Math.floor((this.#plot?.cursor.idx ?? Infinity) / 2), times.length - 1);
    if (index < 0) return;
    const items = lines.map(({ label, values }, line) =>
      h(
        "li",
        {},
        h("i", { class: `key key-${line}` }),
        `${label} `,
        h("b", {}, formatReading(resource, values[index])),
      ),
    );
    update(this.#legend, items, h("li", {}, `at ${new Date(times[index] * 1000).toLocaleString()}`));
  }

  /** @param {UPlot.AlignedData} data */
  #create(data) {
    /** @type {typeof UPlot} */
    const uPlot = Reflect.get(globalThis, "uPlot");
    const colour = (/** @type {string} */ name) => () => getComputedStyle(document.body).getPropertyValue(name);
    const axis = { stroke: colour("--muted"), grid: { stroke: colour("--rule"), width: 1 }, ticks: { show: false } };
    const series = this.#shown.lines.map((_, line) => ({
      stroke: colour(`--line-${line}`),
      width: 2,
      dash: DASHES[line].map((length) => length * devicePixelRatio),
      points: { show: false },
    }));
    /** @type {UPlot.Options} */
    const settings = {
      width: this.#canvas.clientWidth,
      height: HEIGHT,
      padding: [10, 30, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false, y: false } },
      scales: {
        x: { range: (_, min, max) => [Math.min(min, max - SHORTEST_SPAN_SECONDS), max] },
        y: { range: (_, __, max) => [0, max * 1.1 || 1] },
      },
      axes: [
        {
          ...axis,
          size: 32,
          space: 100,
          values: (_, ticks, __, ___, step) => ticks.map((tick) => tickText(tick, step)),
        },
        {
          ...axis,
          size: 64,
          values: (_, ticks) => ticks.map((tick) => formatAmount(this.#shown.resource, tick * this.#shown.unit)),
        },
      ],
      series: [{}, ...series],
      hooks: { setCursor: [() => this.#showValues()] },
    };
    return new uPlot(settings, data, this.#canvas);
  }
}
