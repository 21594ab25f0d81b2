// Workloads and their owners.

import { h } from "../dom.js";
import { capitalised, formatNumber, formatSize, sentence } from "../format.js";
import { factList } from "../load-bars.js";
import { foldedTable, note, verdictBox } from "../widgets.js";
import { nodeLink, selectionAddress, workloadLink } from "./selection.js";

/** @import { Cluster, Owner, Redundancy, Workload } from "../types.js" */

/**
 * @param {Workload[]} workloads
 * @param {Cluster} cluster
 * @param {number} total
 */
export function workloadTable(workloads, cluster, total) {
  const row = (/** @type {Workload} */ workload) => {
    const { name, resources, queue, status, devices } = workload;
    const facts = [formatSize(resources), devicesIn(devices), queue, status === "reserved" && "reserved"];
    return [[workloadLink(name), h("small", {}, facts.filter(Boolean).join(" · "))], cover(workload, cluster)];
  };
  return foldedTable("Workloads", ["Workload", "Fails over to"], workloads, row, total);
}

/** @param {Workload["devices"]} devices */
function devicesIn(devices = {}) {
  return Object.entries(devices)
    .map(([name, numbers]) => `on ${name} ${numbers.map((number) => `#${number}`).join(", ")}`)
    .join("; ");
}

/**
 * @param {Workload} workload
 * @param {Cluster} cluster
 */
function cover(
  { recovery, covered, failoverNode, failoverDevices, preemptible, failureDomain: own },
  { failureDomain },
) {
  if (recovery === "none") return preemptible ? "Nowhere: preemptible" : "Nowhere: dies with its node";
  const remarks = [
    recovery === "mirrored" && "mirror",
    devicesIn(failoverDevices),
    own && failureDomain !== own && `for the loss of its ${own} only`,
  ];
  return h(
    "div",
    {},
    failureDomain === "none" ? h("div", {}, "Not checked") : !covered && h("div", { class: "flag" }, "Uncovered"),
    failoverNode && [nodeLink(failoverNode), h("small", {}, remarks.filter(Boolean).join(" · "))],
  );
}

/**
 * @param {Workload | undefined} workload
 * @param {Redundancy} own About it alone.
 * @param {Cluster} cluster
 */
export function workloadReport(workload, { uncovered: [gap], risks: [risk] }, cluster) {
  const trouble =
    risk &&
    verdictBox({
      tone: "bad",
      title: gap ? capitalised(gap.reason.replaceAll("_", " ")) : "At risk",
      detail: sentence(risk.why),
    });
  const remedy = risk && h("p", {}, h("b", {}, "What would help: "), `${risk.remedy}.`);
  if (!workload)
    return [
      trouble,
      remedy,
      risk ? undefined : note("It is on no node of this cluster. It may be pending, or have ended."),
    ];
  const { node, owner, queue, resources, status, devices } = workload;
  const facts = factList([
    ["Node", h("div", {}, nodeLink(node), h("small", {}, devicesIn(devices)))],
    ["Fails over to", cover(workload, cluster)],
    ["Size", formatSize(resources)],
    ["Status", status],
    ["Queue", queue],
    ["Owner", owner && h("a", { href: selectionAddress({ owner }) }, owner)],
  ]);
  return [trouble, remedy, facts];
}

/**
 * @param {Owner | undefined} owner
 * @param {Redundancy} redundancy
 */
export function ownerReport(owner, { risks }) {
  if (!owner) return [note("This cluster has no such owner.")];
  const own = risks.filter((risk) => risk.owner === owner.name);
  return [
    ...own.map(({ why, remedy }) => verdictBox({ tone: "bad", title: capitalised(why), detail: sentence(remedy) })),
    factList([
      ["Replicas", formatNumber(owner.replicas)],
      ["After the worst loss", formatNumber(owner.worstCase)],
      ["Accepts as few as", owner.minAvailable !== null && formatNumber(owner.minAvailable)],
    ]),
  ];
}
