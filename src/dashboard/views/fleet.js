// Every cluster, the worst first, and then each pool's totals.

import { addressOf } from "../address.js";
import { getFleet, waitForFleet } from "../api.js";
import { h, update } from "../dom.js";
import { byName, plural } from "../format.js";
import { idleFacts, loadBars, loadLegend } from "../load-bars.js";
import { clusterVerdict, conditionsOf, jointVerdict, keepsReserve, severity } from "../verdict.js";
import { clusterFacts, noClustersYet, note, verdictBox, warningList } from "../widgets.js";

/** @import { Cluster, Fleet, Pool, View } from "../types.js" */

/** @returns {View} */
export function fleetView() {
  const element = h("div", { class: "stack" });
  /** @type {Fleet} */
  let fleet;
  return {
    title: "Fleet",
    element,
    async load(signal) {
      fleet = await getFleet(signal);
    },
    wait: (signal) => waitForFleet(fleet.revision, signal),
    render() {
      const clusters = fleet.pools.flatMap((pool) => pool.clusters);
      clusters.sort((a, b) => severity(a) - severity(b) || byName(a.name, b.name));
      if (!clusters.length) return update(element, h("h1", {}, "Fleet"), noClustersYet());
      update(
        element,
        h("header", { class: "heading" }, h("h1", {}, "Fleet"), verdictBox(jointVerdict(clusters))),
        h("section", { class: "card rows", "aria-label": "Clusters" }, clusters.map(clusterRow)),
        h("h2", {}, "Pools"),
        h("section", { class: "card rows", "aria-label": "Pools" }, fleet.pools.map(poolRow)),
        loadLegend(),
      );
    },
  };
}

/** @param {Pool} pool */
function poolRow(pool) {
  const fresh = pool.clusters.filter((cluster) => !cluster.stale);
  const unreserved = fresh.filter((cluster) => !keepsReserve(cluster));
  const staleCount = pool.clusters.length - fresh.length;
  return h(
    "section",
    { class: "summary", "aria-label": `Pool ${pool.name}` },
    h(
      "div",
      {},
      h("h3", {}, pool.name),
      verdictBox(jointVerdict(pool.clusters)),
      note(
        plural(pool.clusters.length, "cluster"),
        staleCount > 0 && ` (totals leave out ${staleCount} stale)`,
        " · ",
        h("a", { href: addressOf("queues", { pool: pool.name }) }, plural(pool.queues.length, "queue")),
      ),
      unreserved.length > 0 &&
        note(`The totals keep nothing back for ${plural(unreserved.length, "unchecked cluster")}.`),
    ),
    h(
      "div",
      { class: "amounts" },
      loadBars(pool, unreserved.length < fresh.length),
      warningList(conditionsOf(fresh)),
      idleFacts(pool),
    ),
  );
}

/** @param {Cluster} cluster */
function clusterRow(cluster) {
  const link = h("a", { href: addressOf("cluster", { name: cluster.name }) }, cluster.name);
  return h(
    "article",
    { class: cluster.stale ? "summary stale" : "summary", "aria-label": `Cluster ${cluster.name}` },
    h(
      "div",
      {},
      h("h3", {}, link, h("span", { class: "kind" }, ` in ${cluster.pool}`)),
      verdictBox(clusterVerdict(cluster)),
      clusterFacts(cluster),
    ),
    h(
      "div",
      { class: "amounts" },
      loadBars(cluster, keepsReserve(cluster)),
      warningList([...conditionsOf([cluster]), ...cluster.warnings]),
    ),
  );
}
