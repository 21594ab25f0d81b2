// Lists of workloads.

import { h } from "../dom.js";
import { capitalised, formatSize } from "../format.js";
import { foldedTable } from "../widgets.js";
import { nodeLink } from "./selection.js";

/** @import { Cluster, Redundancy, Workload } from "../types.js" */

/** @param {Redundancy} redundancy */
export function uncoveredTable({ uncovered, uncoveredCount }) {
  return foldedTable(
    "Uncovered workloads",
    ["Workload", "Node", "Reason"],
    uncovered,
    ({ workload, node, reason, detail, resources }) => [
      [workload, h("small", {}, formatSize(resources))],
      node ? nodeLink(node) : "None",
      capitalised(reason.replaceAll("_", " ")) + (detail ? `: ${detail}` : ""),
    ],
    uncoveredCount,
  );
}

/**
 * @param {string} label
 * @param {Workload[]} workloads
 * @param {Cluster} cluster
 * @param {{ showsNode?: boolean, total?: number }} extras
 */
export function workloadTable(label, workloads, cluster, { showsNode, total }) {
  const row = (/** @type {Workload} */ workload) => {
    const facts = [formatSize(workload.resources), workload.queue, workload.status === "reserved" && "reserved"];
    return [
      [workload.name, h("small", {}, facts.filter(Boolean).join(" · "))],
      ...(showsNode ? [nodeLink(workload.node)] : []),
      cover(workload, cluster),
    ];
  };
  return foldedTable(label, ["Workload", ...(showsNode ? ["Node"] : []), "Fails over to"], workloads, row, total);
}

/**
 * @param {Workload} workload
 * @param {Cluster} cluster
 */
function cover({ recovery, covered, failoverNode }, { failureDomain }) {
  if (recovery === "none") return "Dies with its node";
  const target = failoverNode ? [nodeLink(failoverNode), recovery === "mirrored" && h("small", {}, "mirror")] : [];
  if (failureDomain === "none") return [h("div", {}, "Not checked"), ...target];
  return covered ? target : [h("div", { class: "flag" }, "Uncovered"), ...target];
}
