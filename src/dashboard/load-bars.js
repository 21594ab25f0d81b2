// A bar for each resource: what is allocated, the load line, and capacity.

import { h } from "./dom.js";
import { amountOf, formatAmount, resourceNames } from "./format.js";

/** @import { Load } from "./types.js" */

/** @param {Load} load */
export function loadBars(load) {
  const names = resourceNames([load.capacity, load.allocated]);
  return h("div", { class: "loads" }, names.map((name) => loadBar(load, name)));
}

/**
 * @param {Load} load
 * @param {string} name
 */
function loadBar(load, name) {
  const [allocated, line, capacity] = [load.allocated, load.loadLine, load.capacity].map((map) => amountOf(map, name));
  // Overcommit can put the line beyond capacity, and a report can put anything beyond both.
  const scale = Math.max(allocated, line, capacity) || 1;
  const isOver = allocated > line;
  const margin = `${formatAmount(name, Math.abs(line - allocated))} ${isOver ? "over" : "below"} the line`;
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
    h("div", { class: "ends figures" }, figure("allocated", allocated), figure("load line", line), figure("capacity", capacity)),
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
