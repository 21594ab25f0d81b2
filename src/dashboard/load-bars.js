// A bar for each resource: what is allocated, the load line, and capacity.

import { h } from "./dom.js";
import { amountOf, formatAmount, resourceNames } from "./format.js";

/** @import { Load } from "./types.js" */

/**
 * @param {Load} load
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
 * @param {Load} load
 * @param {string} name
 * @param {boolean} hasReserve
 */
function loadBar(load, name, hasReserve) {
  const [allocated, line, capacity] = [load.allocated, load.loadLine, load.capacity].map((map) => amountOf(map, name));
  // Overcommit can put the line beyond capacity, and a report can put anything beyond both.
  const scale = Math.max(allocated, line, capacity) || 1;
  const isOver = allocated > line;
  const side = isOver ? "over the line" : hasReserve ? "below the line" : "left";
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
