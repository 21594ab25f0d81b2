// A bar for each resource: what is allocated, the load line, and capacity.

import { h } from "./dom.js";
import { amountOf, formatAmount, formatSize, resourceNames } from "./format.js";

/** @import { Idle, Load } from "./types.js" */

/**
 * @param {Load & Idle} load
 * @param {boolean} hasReserve Without one the line promises nothing, and is not called a load line.
 */
export function loadBars(load, hasReserve) {
  const names = resourceNames([load.capacity, load.allocated]);
  return h(
    "div",
    { class: "loads" },
    names.map((name) => loadBar(load, name, hasReserve)),
  );
}

/**
 * @param {Load & Idle} load
 * @param {string} name
 * @param {boolean} hasReserve
 */
function loadBar(load, name, hasReserve) {
  const [allocated, line, capacity] = [load.allocated, load.loadLine, load.capacity].map((map) => amountOf(map, name));
  // Overcommit can put the line beyond capacity, and a report can put anything beyond both.
  const scale = Math.max(allocated, line, capacity) || 1;
  // Preemptible work belongs above the line.
  const isOver = allocated - amountOf(load.preemptible, name) > line;
  const room = hasReserve ? "below the line" : "left";
  const side = isOver ? "over the line" : allocated > line ? "over, and preemptible" : room;
  const margin = `${formatAmount(name, Math.abs(line - allocated))} ${side}`;
  /** @type {(label: string, amount: number) => HTMLElement} */
  const figure = (label, amount) => h("span", {}, h("b", {}, formatAmount(name, amount)), ` ${label}`);
  return h(
    "div",
    { class: isOver ? "load over" : "load", role: "group", "aria-label": name },
    h("div", { class: "ends" }, h("strong", {}, name), h("span", { class: "margin" }, margin)),
    h(
      "div",
      { class: "bar", "--allocated": allocated / scale, "--line": line / scale, "--capacity": capacity / scale },
      ["capacity", "kept", "allocated", "line"].map((part) => h("i", { class: part })),
    ),
    h(
      "div",
      { class: "ends figures" },
      figure("allocated", allocated),
      figure(hasReserve ? "load line" : "usable", line),
      figure("capacity", capacity),
    ),
  );
}

/** @param {Idle} idle */
export function idleFacts({ failoverReserve, reserveInUse, preemptible, stranded }) {
  const causes = Object.entries(stranded).flatMap(([name, { slivers, outOf }]) => {
    const amount = (/** @type {string} */ text) => formatAmount(name, amountOf({ text }, "text"));
    const parts = Object.entries(outOf).map(([resource, text]) => `${amount(text)} on nodes out of ${resource}`);
    if (slivers !== "0") parts.unshift(`${amount(slivers)} in slivers of devices`);
    return [[`Stranded ${name}`, parts.join(", ")]];
  });
  const facts = [
    ["Failover reserve", formatSize(failoverReserve)],
    ["Preemptible work", formatSize(preemptible)],
    ["Of that, in the reserve", formatSize(reserveInUse)],
    ...causes,
  ];
  return factList(facts);
}

/** @param {import("./dom.js").Child[][]} facts Each a term and its value. One without a value is left out. */
export function factList(facts) {
  const entries = facts.flatMap(([term, value]) => (value ? [h("dt", {}, term), h("dd", {}, value)] : []));
  return entries.length > 0 && h("dl", { class: "facts" }, entries);
}

export function loadLegend() {
  return legend([
    ["allocated", "Allocated"],
    ["line", "Load line: the most that still survives a failure"],
    ["kept", "Kept for failover, or unavailable"],
  ]);
}

/** @param {[string, string][]} entries Each swatch's class with its meaning. */
export function legend(entries) {
  const items = entries.map(([kind, meaning]) => h("li", {}, h("i", { class: `swatch ${kind}` }), meaning));
  return h("ul", { class: "legend", "aria-label": "Legend" }, items);
}
