// Every pool and cluster, the worst first.

import { addressOf } from "../address.js";
import { getFleet, getRedundancy } from "../api.js";
import { h, update } from "../dom.js";
import { byName, plural } from "../format.js";
import { loadBars, loadLegend } from "../load-bars.js";
import { clusterVerdict, failsByLabel, jointVerdict, keepsReserve, severity } from "../verdict.js";
import { clusterFacts, noClustersYet, note, verdictBox } from "../widgets.js";

/** @import { Cluster, Pool, View } from "../types.js" */

/** @returns {View} */
export function fleetView() {
  const element = h("div", { class: "stack" });
  /** @type {Pool[]} */
  let pools = [];
  return {
    title: "Fleet",
    element,
    async load(signal) {
      const fleet = await getFleet(signal);
      await addWarnings(fleet.pools, pools, signal);
      pools = fleet.pools;
    },
    render() {
      const clusters = pools.flatMap((pool) => pool.clusters);
      const worstOf = (/** @type {Pool} */ pool) => Math.min(...pool.clusters.map(severity));
      const sorted = pools.toSorted((a, b) => worstOf(a) - worstOf(b) || byName(a.name, b.name));
      update(
        element,
        h("header", { class: "heading" }, h("h1", {}, "Fleet"), pools.length > 1 && verdictBox(jointVerdict(clusters))),
        clusters.length ? [...sorted.map(poolSection), loadLegend()] : noClustersYet(),
      );
    },
  };
}

/**
 * A cluster's summary does not say whether its nodes have the failure domain's label, so each one that would be
 * called safe is asked, once for each revision.
 * @param {Pool[]} pools
 * @param {Pool[]} before
 * @param {AbortSignal} signal
 */
async function addWarnings(pools, before, signal) {
  const known = new Map(before.flatMap((pool) => pool.clusters).map((cluster) => [cluster.name, cluster]));
  const doubtful = pools
    .flatMap((pool) => pool.clusters)
    .filter((each) => failsByLabel(each) && clusterVerdict(each).tone === "good");
  const adding = doubtful.map(async (cluster) => {
    const old = known.get(cluster.name);
    const kept = old?.revision === cluster.revision ? old.warnings : undefined;
    cluster.warnings = kept ?? (await getRedundancy(cluster.name, 0, signal)).warnings;
  });
  await Promise.all(adding);
}

/** @param {Pool} pool */
function poolSection(pool) {
  const clusters = pool.clusters.toSorted((a, b) => severity(a) - severity(b) || byName(a.name, b.name));
  const fresh = clusters.filter((cluster) => !cluster.stale);
  const unreserved = fresh.filter((cluster) => !keepsReserve(cluster));
  const staleCount = clusters.length - fresh.length;
  return h(
    "section",
    { class: "card pool", "aria-label": `Pool ${pool.name}` },
    h(
      "div",
      { class: "summary totals" },
      h(
        "div",
        {},
        h("h2", {}, h("span", { class: "kind" }, "Pool "), pool.name),
        verdictBox(jointVerdict(clusters)),
        note(
          plural(clusters.length, "cluster"),
          staleCount > 0 && ` (totals leave out ${staleCount} stale)`,
          " · ",
          h("a", { href: addressOf("queues", { pool: pool.name }) }, plural(pool.queues.length, "queue")),
        ),
        unreserved.length > 0 &&
          note(`The totals keep nothing back for ${plural(unreserved.length, "unchecked cluster")}.`),
      ),
      loadBars(pool, unreserved.length < fresh.length),
    ),
    clusters.map(clusterRow),
  );
}

/** @param {Cluster} cluster */
function clusterRow(cluster) {
  return h(
    "article",
    { class: cluster.stale ? "summary stale" : "summary", "aria-label": `Cluster ${cluster.name}` },
    h(
      "div",
      {},
      h("h3", {}, h("a", { href: addressOf("cluster", { name: cluster.name }) }, cluster.name)),
      verdictBox(clusterVerdict(cluster)),
      clusterFacts(cluster),
    ),
    loadBars(cluster, keepsReserve(cluster)),
  );
}
