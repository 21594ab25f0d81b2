// Puts the API's verdict into words. It is shown as good only if the load line and the warnings agree.

import { amountOf, formatAge, nounOf, plural, resourceNames, sentence } from "./format.js";

/** @import { Cluster, Load } from "./types.js" */

/** @typedef {"bad" | "warn" | "unknown" | "good"} Tone */
/** @typedef {{ tone: Tone, title: string, detail?: string }} Verdict */

/** Worst first. */
const STATES = /** @type {const} */ ({
  down: "bad",
  "at risk": "bad",
  stale: "warn",
  unknown: "warn",
  "over the load line": "warn",
  "with a warning": "warn",
  "not checked": "unknown",
  likely: "good",
  covered: "good",
});

/** @typedef {keyof typeof STATES} State */

/** @param {Cluster} cluster Whether its load line has a failure's worth taken off. */
export function keepsReserve({ nodeCount, failureDomain }) {
  return nodeCount > 0 && failureDomain !== "none";
}

/** @param {Cluster} cluster */
export function failsByLabel({ failureDomain }) {
  return failureDomain !== "node" && failureDomain !== "none";
}

/** @param {Load} load */
function resourcesOverTheLine({ allocated, loadLine }) {
  return resourceNames([allocated]).filter((name) => amountOf(allocated, name) > amountOf(loadLine, name));
}

/**
 * @param {Cluster} cluster
 * @returns {[State, string, string]} The state, a title and a detail.
 */
function assess(cluster) {
  const { failureDomain, uncoveredCount, verdict, summary } = cluster;
  const uncovered = `${plural(uncoveredCount, "workload")} uncovered`;
  if (cluster.stale) {
    const then = uncoveredCount ? ` It last had ${uncovered}.` : "";
    const detail = `Its state is unknown. It takes no placements and is left out of the pool's totals.${then}`;
    return ["stale", `Stale: no report for ${formatAge(cluster.reportAgeSeconds)}`, detail];
  }
  if (verdict === "down") return ["down", `Down: ${uncovered}`, summary];
  if (verdict === "at_risk") return ["at risk", `At risk: ${uncoveredCount ? uncovered : "in some orders"}`, summary];
  if (verdict === "unknown") return ["unknown", "Unknown: not everything could be checked", summary];
  if (!cluster.nodeCount) {
    return ["not checked", "Not checked: no nodes reported", "Failover cannot be checked from totals alone."];
  }
  if (failureDomain === "none") {
    return ["not checked", "Not checked: failover is off", "Its failure domain is “none”, so no room is kept."];
  }
  if (!cluster.workloadCount) {
    return ["not checked", "Not checked: no workloads listed", "It is idle, or its executor does not list workloads."];
  }
  const over = resourcesOverTheLine(cluster);
  if (over.length) {
    const detail = `Protected workloads are covered, but not all that is allocated fits without the largest ${nounOf(failureDomain)}.`;
    return ["over the load line", `Over the load line in ${over.join(", ")}`, detail];
  }
  // Nodes without the label count as domains of their own, so the loss of a real rack may not have been checked.
  if (cluster.warnings?.length)
    return ["with a warning", "Covered, with a warning", cluster.warnings.map(sentence).join(" ")];
  if (verdict === "likely") return ["likely", `Likely survives the loss of any one ${nounOf(failureDomain)}`, summary];
  const detail = `${summary} Workloads with recovery “none” do not count.`;
  return ["covered", `Survives the loss of any one ${nounOf(failureDomain)}`, detail];
}

/**
 * @param {Cluster} cluster
 * @returns {Verdict}
 */
export function clusterVerdict(cluster) {
  const [state, title, detail] = assess(cluster);
  return { tone: STATES[state], title, detail };
}

/** @param {Cluster} cluster Lower is worse. */
export function severity(cluster) {
  return Object.keys(STATES).indexOf(assess(cluster)[0]);
}

/**
 * A set of clusters is as safe as its worst.
 * @param {Cluster[]} clusters
 * @returns {Verdict}
 */
export function jointVerdict(clusters) {
  const states = clusters.map((cluster) => assess(cluster)[0]);
  const tally = Object.entries(STATES)
    .map(([state, tone]) => ({ state, tone, count: states.filter((each) => each === state).length }))
    .filter(({ count }) => count);
  const [worst, ...rest] = tally;
  if (!worst) return { tone: "unknown", title: "No cluster has reported" };
  if (worst.state === "likely") return { tone: "good", title: "Every cluster is likely to survive one failure" };
  if (worst.tone === "good") return { tone: "good", title: "Every cluster survives one failure" };
  const parts = rest.map(({ state, count }) => `${count} ${state}`);
  return { tone: worst.tone, title: `${plural(worst.count, "cluster")} ${worst.state}`, detail: parts.join(", ") };
}
