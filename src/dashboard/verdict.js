// Shows the API's verdict and its sentence, and what else a reader must know to trust a cluster's figures.

import { formatAge, plural } from "./format.js";

/** @import { Cluster, VerdictWord } from "./types.js" */

/** @typedef {"bad" | "warn" | "unknown" | "good" | "step"} Tone A step is only proposed, so it gets no tick. */
/** @typedef {{ tone: Tone, title: string, detail?: string }} Verdict */

/** @type {Record<VerdictWord, [Tone, string]>} Worst first. */
const WORDS = {
  down: ["bad", "Down"],
  at_risk: ["bad", "At risk"],
  unknown: ["warn", "Unknown"],
  unchecked: ["unknown", "Unchecked"],
  likely: ["good", "Likely"],
  safe: ["good", "Safe"],
};

/** @param {Cluster} cluster Whether its load line has a failure's worth taken off. */
export function keepsReserve({ nodeCount, failureDomain }) {
  return nodeCount > 0 && failureDomain !== "none";
}

/** @param {Cluster} cluster */
export function failsByLabel({ failureDomain }) {
  return failureDomain !== "node" && failureDomain !== "none";
}

/**
 * Equal for two reads only if they show one state. A revision alone can repeat, in another pool or a restored database.
 * @param {Cluster} cluster
 */
export function versionOf({ name, pool, revision, reportedAt, stale, verdict, silentNodeCount }) {
  return JSON.stringify([name, pool, revision, reportedAt, stale, verdict, silentNodeCount]);
}

/**
 * The verdict speaks of protected work, so it can be good while other work is down. It then gets no green tick.
 * @param {Cluster} cluster
 */
function hasCaveat({ lostCount, offlineNodeCount, warnings }) {
  return lostCount + offlineNodeCount + warnings.length > 0;
}

/**
 * @param {Cluster} cluster
 * @returns {Verdict}
 */
export function clusterVerdict(cluster) {
  const [tone, title] = WORDS[cluster.verdict];
  return { tone: tone !== "bad" && hasCaveat(cluster) ? "warn" : tone, title, detail: cluster.summary };
}

/** @param {Cluster} cluster Lower is worse. */
export function severity(cluster) {
  const rank = Object.keys(WORDS).indexOf(cluster.verdict);
  return hasCaveat(cluster) ? Math.min(rank, Object.keys(WORDS).indexOf("unchecked")) - 0.5 : rank;
}

/**
 * A set of clusters is as safe as its worst.
 * @param {Cluster[]} clusters
 * @returns {Verdict}
 */
export function jointVerdict(clusters) {
  const verdicts = clusters.toSorted((a, b) => severity(a) - severity(b)).map(clusterVerdict);
  if (!verdicts.length) return { tone: "unknown", title: "No cluster has reported" };
  const counts = [...Map.groupBy(verdicts, ({ title }) => title.toLowerCase())];
  return { tone: verdicts[0].tone, title: counts.map(([word, { length }]) => `${length} ${word}`).join(", ") };
}

/**
 * What changes the meaning of these clusters' figures.
 * @param {Cluster[]} clusters
 */
export function conditionsOf(clusters) {
  /** @type {(count: (cluster: Cluster) => number, noun: string, meaning: string) => string[]} */
  const about = (count, noun, meaning) => {
    const total = clusters.reduce((sum, cluster) => sum + count(cluster), 0);
    return total ? [`${plural(total, noun)} ${meaning}`] : [];
  };
  return [
    ...about((it) => it.offlineNodeCount, "node", "offline, and left out of the load line"),
    ...about((it) => it.lostCount, "unprotected workload", "down on offline nodes"),
    ...about((it) => it.silentNodeCount, "node", "silent, and taking no work"),
    ...about((it) => it.pendingCount, "workload", "pending, and not counted as allocated"),
    ...clusters
      .filter((it) => it.stale)
      .map((it) => `${it.name} is stale: its figures are ${formatAge(it.reportAgeSeconds)} old`),
  ];
}
