// Where a node's capacity goes.

import { h } from "../dom.js";
import { amountOf, formatAmount, formatPercent, resourceNames } from "../format.js";
import { table, warningList } from "../widgets.js";
import { selectionAddress } from "./selection.js";

/** @import { Ledger, Resources } from "../types.js" */

/** @param {Ledger} node */
export function nodeLedger(node) {
  const names = resourceNames([node.capacity, node.used]);
  const amounts = (/** @type {Resources} */ resources) => names.map((name) => amountOf(resources, name));
  const [capacity, limit, baseline, workloads, used] = [
    node.capacity,
    node.limit,
    node.baseline,
    node.workloadTotal,
    node.used,
  ].map(amounts);
  // The service counts in thousandths, so anything finer is left over from floating point.
  const replicas = used.map((total, index) =>
    Math.max(Math.round((total - baseline[index] - workloads[index]) * 1000) / 1000, 0),
  );
  /** @type {(label: string, values: number[]) => string[]} */
  const row = (label, values) => [label, ...values.map((value, index) => formatAmount(names[index], value))];
  const rows = [
    row("Capacity", capacity),
    ...(limit.some((value, index) => value !== capacity[index]) ? [row("With overcommit", limit)] : []),
    row("Baseline", baseline),
    row("Workloads", workloads),
    ...(replicas.some(Boolean) ? [row("Replicas held", replicas)] : []),
    row("Used", used),
    row("Free", amounts(node.free)),
    row("Failover reserve", amounts(node.failoverReserve)),
  ];
  const devices = Object.entries(node.devices).flatMap(([name, held]) =>
    held.map((amount, number) => [`${name} #${number}`, formatPercent(amountOf({ amount }, "amount"))]),
  );
  const conditions = [
    node.silent && `silent since ${new Date(node.reportedAt).toLocaleString()}, so these figures may be old`,
    node.overcommitted && "it holds more than its limit",
  ];
  return [
    h("h3", {}, "Ledger"),
    tags(node),
    warningList(conditions.filter((each) => each !== false)),
    table("Ledger", ["Resource", ...names.map((name) => `#${name}`)], rows),
    devices.length > 0 && table("Devices", ["Device", "#Held"], devices),
  ];
}

/** @param {Ledger} node */
function tags({ state, cordoned, group, labels, taints }) {
  const labelLink = (/** @type {[string, string]} */ [label, value]) =>
    h(
      "a",
      { href: selectionAddress({ label, value }), title: "What if all nodes with this label failed?" },
      `${label}=${value}`,
    );
  const items = [
    cordoned && state === "ready" ? "cordoned" : state,
    `group ${group}`,
    ...Object.entries(labels).map(labelLink),
    ...taints.map(({ key, value, effect }) => `taint ${key}${value ? `=${value}` : ""}${effect ? `:${effect}` : ""}`),
  ];
  return h(
    "ul",
    { class: "tags" },
    items.map((item) => h("li", {}, item)),
  );
}
